// Table::Nearest: every shard finds its own best rows, and the client keeps the best of those.
#include <algorithm>
#include <cstring>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>
#include <embank/table.h>

#include "client/connection/connection.h"
#include "client/queries/sweep_calls.h"
#include "common/base/exhaustion.h"
#include "common/base/text.h"
#include "common/rows/batch_checks.h"
#include "common/rows/best_rows.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank {
namespace internal {
namespace {

constexpr size_t kCostOfReading =
    16;  // A row takes as long to come from memory as so many queries.

class NearestCall {
 public:
  NearestCall(const TableState& table, std::span<const float> queries, int64_t k,
              const NearestOptions& options)
      : table_(table),
        queries_(queries),
        count_(queries.size() / table.dim()),
        k_(k),
        options_(options) {}

  absl::Status Check() const {
    const auto refuse = [](const auto&... problem) {
      return absl::InvalidArgumentError(absl::StrCat(problem...));
    };
    if (queries_.size() % table_.dim() != 0)
      return refuse(queries_.size(), " floats are not queries of dim ", table_.dim());
    if (k_ < 1 || k_ > kMaxNearest)
      return refuse("k must be from 1 to ", kMaxNearest, ", not ", k_);
    if (std::cmp_greater(count_, kMaxNearestResults / k_)) {
      return refuse("one search returns at most ", kMaxNearestResults, " rows, and not ", count_,
                    " x ", k_, "; give it fewer queries");
    }
    if (options_.metric != Metric::kDot && options_.metric != Metric::kCosine)
      return refuse("the metric must be dot or cosine");
    if (!options_.exclude.empty() && options_.exclude.size() != count_)
      return refuse("exclude has IDs for ", options_.exclude.size(), " queries, and not for ",
                    count_);
    for (const std::vector<int64_t>& ids : options_.exclude) {
      if (std::ssize(ids) > kMaxRequestIds)
        return refuse("one query can exclude at most ", kMaxRequestIds, " IDs");
      EMBANK_RETURN_IF_ERROR(About("exclude", CheckIds(ids, table_.entry.spec.rows)));
    }
    return CheckQueries(queries_, table_.dim());
  }

  absl::Status Run(Router& router, Neighbours& found) const {
    found.ids.reserve(count_ * k_);
    found.scores.reserve(count_ * k_);
    const double by_work = kWorkOfACall / (WorkOfAPartition(router, table_) + 1);
    const size_t most = std::min(
        {static_cast<size_t>(std::clamp<double>(by_work, kCostOfReading, kMaxRequestQueries)),
         static_cast<size_t>(kMaxRequestResults / k_), (size_t{4} << 20) / table_.row_bytes()});
    for (size_t begin = 0, end = 0; begin < count_; begin = end) {
      for (size_t ids = 0; end < std::min(count_, begin + most); ++end) {
        ids += Excluded(end).size();
        if (std::cmp_greater(ids, kMaxRequestIds)) break;
      }
      std::vector<BestRows> best(end - begin, BestRows(k_));
      EMBANK_RETURN_IF_ERROR(Find(router, begin, best));
      AppendNeighbours(best, k_, found);
    }
    return absl::OkStatus();
  }

 private:
  std::span<const int64_t> Excluded(size_t query) const {
    return options_.exclude.empty() ? std::span<const int64_t>() : options_.exclude[query];
  }

  // For the queries from `first` on.
  absl::Status Find(Router& router, size_t first, std::vector<BestRows>& best) const {
    v1::NearestRequest request;
    request.set_k(k_);
    request.set_cosine(options_.metric == Metric::kCosine);
    request.set_queries(best.size());
    std::vector<int64_t> excluded;
    std::vector<int64_t> offsets;
    for (size_t q = first; q < first + best.size(); ++q) {
      offsets.push_back(std::ssize(excluded));
      excluded.insert(excluded.end(), Excluded(q).begin(), Excluded(q).end());
    }
    const auto add_arrays = [&](wire::MessageWriter& writer) {
      std::vector<float> floors;
      floors.reserve(best.size());
      for (const BestRows& rows : best)
        floors.push_back(rows.is_full() ? rows.worst().score : kNoScore);
      writer.AddArray(wire::Field::kIds, excluded.size() * sizeof(int64_t)).Append(excluded);
      writer.AddArray(wire::Field::kOffsets, offsets.size() * sizeof(int64_t)).Append(offsets);
      writer.AddArray(wire::Field::kWeights, floors.size() * sizeof(float)).Append(floors);
      const size_t bytes = best.size() * table_.row_bytes();
      memcpy(writer.AddArray(wire::Field::kValues, bytes).Reserve(bytes),
             &queries_[first * table_.dim()], bytes);
    };
    return SweepTable(router, table_, wire::kNearest, request,
                      static_cast<double>(std::max(best.size(), kCostOfReading)),
                      best.size() * k_ * (sizeof(int64_t) + sizeof(float)), add_arrays,
                      [&](const wire::Call& call) { return Accept(call, best); });
  }

  absl::Status Accept(const wire::Call& call, std::vector<BestRows>& best) const {
    v1::NearestReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(call, reply));
    const size_t count = best.size() * k_;
    if (arrays.ids.remaining() != count * sizeof(int64_t) ||
        arrays.values.remaining() != count * sizeof(float))
      return absl::InternalError("shard " + call.endpoint->address() + " did not send k rows");
    const std::vector<int64_t> ids = arrays.ids.Read<int64_t>(count);
    const std::vector<float> scores = arrays.values.Read<float>(count);
    for (size_t i = 0; i < count; ++i) {
      if (scores[i] > kNoScore) best[i / k_].Offer({scores[i], ids[i]});
    }
    return absl::OkStatus();
  }

  const TableState& table_;
  const std::span<const float> queries_;
  const size_t count_;
  const int64_t k_;
  const NearestOptions& options_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<Neighbours> Table::Nearest(absl::Span<const float> queries, int64_t k,
                                          const NearestOptions& options) const {
  const internal::NearestCall call(*state_, queries, k, options);
  EMBANK_RETURN_IF_ERROR(AboutTable(name(), call.Check()));
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->RouterOf(*state_));
  if (spec().grow) EMBANK_RETURN_IF_ERROR(Refresh());  // Its size says how to cut up the work.
  Neighbours found;
  EMBANK_RETURN_IF_ERROR(
      AboutTable(name(), CatchExhaustion("the client", [&] { return call.Run(*router, found); })));
  return found;
}

}  // namespace embank
