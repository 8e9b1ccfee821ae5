// The workload of bench/workload.py, through the C++ client.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <ctime>
#include <iostream>
#include <map>
#include <optional>
#include <random>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <embank/pipeline.h>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/text_table.h"
#include "cli/launcher/local_shards.h"
#include "common/base/address.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/threads/deadline.h"

namespace embank::cli {
namespace {

using Ids = std::vector<int64_t>;

constexpr double kLearningRate = 0.05;
constexpr double kZipfExponent = 1.05;
constexpr uint64_t kScatter = 2654435761;  // A prime: spreads the hot ranks over the whole table.

// Ctrl-C stops the benchmark between batches, so that it can still drop its table.
volatile std::sig_atomic_t stop_wanted = 0;

void StopAtNextBatch(int signal) {
  stop_wanted = 1;
  std::signal(signal, SIG_DFL);
}

struct Result {
  std::string operation;
  std::string distribution;
  double median_ms;
  double p99_ms;
};

// All made before any is timed, and none repeated, so that uniform rows come from DRAM.
std::vector<Ids> MakeBatches(const std::string& distribution, const BenchFlags& flags,
                             std::mt19937_64& random) {
  const double power = 1 - kZipfExponent;
  const double span = std::pow(static_cast<double>(flags.rows), power) - 1;
  std::vector<Ids> batches(flags.steps, Ids(flags.batch));
  for (Ids& batch : batches) {
    for (int64_t& id : batch) {
      if (distribution == "uniform") {
        id = std::uniform_int_distribution<int64_t>(0, flags.rows - 1)(random);
      } else {
        const double rank =
            std::pow(1 + std::uniform_real_distribution()(random) * span, 1 / power);
        id = static_cast<int64_t>(static_cast<uint64_t>(rank) * kScatter % flags.rows);
      }
    }
  }
  return batches;
}

// The operations that are timed. Each takes the IDs of this batch and of the next.
class Trainer {
 public:
  Trainer(const Client& client, Table table, const BenchFlags& flags)
      : pipeline_(client),
        table_(std::move(table)),
        compute_(absl::Milliseconds(flags.compute_ms)),
        rows_(client.AllocateOutput(flags.batch * flags.dim)),
        gradients_(flags.batch * flags.dim) {
    std::mt19937_64 random(1);
    std::normal_distribution<float> normal;
    for (float& gradient : gradients_) gradient = normal(random);
  }

  absl::Status Lookup(const Ids& ids, const Ids* /*next*/) {
    return table_.Lookup(ids, {rows_.get(), gradients_.size()});
  }

  absl::Status Step(const Ids& ids, const Ids* next) {
    EMBANK_RETURN_IF_ERROR(Lookup(ids, next));
    Compute();
    return table_.Update(ids, gradients_);
  }

  absl::Status OverlappedStep(const Ids& ids, const Ids* next) {
    if (!std::exchange(prefetched_, next != nullptr)) {
      EMBANK_RETURN_IF_ERROR(pipeline_.Prefetch({{table_, ids}}));
    }
    if (next != nullptr) EMBANK_RETURN_IF_ERROR(pipeline_.Prefetch({{table_, *next}}));
    EMBANK_RETURN_IF_ERROR(pipeline_.Next().status());
    Compute();
    EMBANK_RETURN_IF_ERROR(pipeline_.Update({{table_, ids, gradients_}}));
    return next == nullptr ? pipeline_.Flush() : absl::OkStatus();
  }

 private:
  // Goes by this thread's CPU time, so that time lost to another thread counts against embank.
  void Compute() const {
    const auto used = [] {
      timespec now{};
      clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
      return absl::DurationFromTimespec(now);
    };
    for (const absl::Duration end = used() + compute_; used() < end;) {
    }
  }

  Pipeline pipeline_;
  const Table table_;
  const absl::Duration compute_;
  std::shared_ptr<float> rows_;
  std::vector<float> gradients_;
  bool prefetched_ = false;
};

absl::Status Measure(Trainer trainer, const BenchFlags& flags, std::vector<Result>& results) {
  std::mt19937_64 random(0);
  std::vector operations = {std::pair("lookup", &Trainer::Lookup),
                            std::pair("step", &Trainer::Step)};
  if (flags.compute_ms > 0) operations.emplace_back("overlapped", &Trainer::OverlappedStep);
  for (const auto& [name, operation] : operations) {
    for (const std::string distribution : {"uniform", "zipf"}) {
      const std::vector<Ids> batches = MakeBatches(distribution, flags, random);
      std::vector<double> ms;
      for (const Ids& ids : batches) {
        if (stop_wanted != 0) return absl::CancelledError("interrupted");
        const Deadline start = Clock::now();
        EMBANK_RETURN_IF_ERROR(
            (trainer.*operation)(ids, &ids == &batches.back() ? nullptr : &ids + 1));
        ms.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
      }
      ms.erase(ms.begin(), ms.begin() + std::ssize(ms) / 10);  // The warm-up.
      std::sort(ms.begin(), ms.end());
      const double median = (ms[(ms.size() - 1) / 2] + ms[ms.size() / 2]) / 2;
      results.push_back({name, distribution, median, ms[ms.size() * 99 / 100]});
    }
  }
  return absl::OkStatus();
}

void PrintResults(const std::vector<Result>& results, const BenchFlags& flags) {
  const auto rounded = [](double ms) { return std::round(ms * 1000) / 1000; };
  TextTable table = {{"OPERATION", "IDS", "MEDIAN MS", "P99 MS", "MILLION IDS/S"}};
  for (const auto& [operation, distribution, median_ms, p99_ms] : results) {
    if (flags.json) {
      std::cout << nlohmann::ordered_json{{"system", "embank-" + flags.transport},
                                          {"op", operation},
                                          {"ids", distribution},
                                          {"ms", rounded(median_ms)},
                                          {"p99_ms", rounded(p99_ms)}}
                << '\n';
    }
    table.push_back({operation == "step" ? "lookup + update" : operation, distribution,
                     absl::StrFormat("%.2f", median_ms), absl::StrFormat("%.2f", p99_ms),
                     absl::StrFormat("%.2f", static_cast<double>(flags.batch) / median_ms / 1e3)});
  }
  if (!flags.json) Print(table, std::cout);
}

}  // namespace

absl::StatusOr<int> Bench(const BenchFlags& flags) {
  std::vector<std::string> addresses = SplitAddresses(flags.cluster);
  std::optional<LocalShards> shards;
  if (addresses.empty()) {
    EMBANK_ASSIGN_OR_RETURN(LocalShards started, LocalShards::Start(flags.shards, {}));
    addresses = shards.emplace(std::move(started)).addresses();
  }
  const std::map<std::string, Transport> transports = {
      {"auto", Transport::kAuto}, {"tcp", Transport::kTcp}, {"grpc", Transport::kGrpc}};
  const Transport transport = transports.at(flags.transport);
  EMBANK_ASSIGN_OR_RETURN(const Client client,
                          Client::Connect(addresses, {.transport = transport,
                                                      .credentials = shards ? shards->credentials()
                                                                            : flags.credentials}));
  std::signal(SIGINT, StopAtNextBatch);
  std::signal(SIGTERM, StopAtNextBatch);
  EMBANK_ASSIGN_OR_RETURN(
      const Table table,
      client.CreateTable({.name = absl::StrFormat("bench-%08x", RandomId() >> 32),
                          .rows = flags.rows,
                          .dim = flags.dim,
                          .optimizer = Adagrad{.lr = kLearningRate}}));
  std::cerr << absl::StrFormat("table %s: %d x %d float32, Adagrad; %s, over %s; %s a batch\n",
                               table.name(), flags.rows, flags.dim,
                               Plural(std::ssize(client.addresses()), "shard"),
                               absl::StrJoin(client.transports(), ","), Plural(flags.batch, "ID"));
  std::vector<Result> results;
  absl::Status status = CatchExhaustion(
      "the benchmark", [&] { return Measure(Trainer(client, table, flags), flags, results); });
  status.Update(client.DropTable(table.name()));
  EMBANK_RETURN_IF_ERROR(status);
  PrintResults(results, flags);
  return kDone;
}

}  // namespace embank::cli
