// `embank mirror`: one sync of each table, or a service with a thread for each.
#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>
#include <optional>
#include <set>
#include <thread>

#include <absl/time/time.h>
#include <embank/client.h>
#include <embank/interrupt.h>
#include <spdlog/spdlog.h>

#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "cli/flags/table_flags.h"
#include "cli/serving/serving.h"
#include "common/base/address.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/security.h"
#include "server/monitoring/mirror_metrics.h"
#include "server/net/listener.h"
#include "server/process/process_setup.h"

namespace embank::cli {
namespace {

absl::StatusOr<Mirror> OpenMirror(const MirrorFlags& flags, const std::string& name) {
  EMBANK_ASSIGN_OR_RETURN(const Client source, Connect(flags));
  EMBANK_ASSIGN_OR_RETURN(const Table table, source.OpenTable(name));
  EMBANK_ASSIGN_OR_RETURN(const Client target, Connect(flags.target()));
  return table.MirrorTo(target, FindStoredType(flags.dtype));
}

absl::StatusOr<int> SyncOnce(const MirrorFlags& flags) {
  Json report = Json::object();
  for (const std::string& name : flags.tables) {
    EMBANK_ASSIGN_OR_RETURN(const Mirror mirror, OpenMirror(flags, name));
    absl::StatusOr<int64_t> rows;
    {
      LongJob job("mirroring");
      rows = mirror.Sync(job.bar());
    }
    EMBANK_RETURN_IF_ERROR(AsFailure(rows.status()));
    report[name] = *rows;
    if (!flags.json)
      std::cout << "sent " << Plural(*rows, "row") << " of table " << Quote(name) << '\n';
  }
  if (flags.json) PrintJson({{"rows", report}});
  return kDone;
}

// A mirror that has been taken over stays idle. If it ended, it would be restarted, and take the
// table back.
void KeepFresh(const MirrorFlags& flags, const std::string& name, absl::Duration every,
               MirrorMetrics& metrics, const std::atomic<bool>& stopping) {
  const InterruptScope scope([&] { return stopping.load(); });
  absl::StatusOr<Mirror> mirror;
  absl::Status last = absl::UnknownError("");
  while (!stopping && !(mirror.ok() && mirror->was_taken_over())) {
    const Deadline began = Clock::now();
    if (!mirror.ok()) mirror = OpenMirror(flags, name);
    const absl::StatusOr<int64_t> rows = mirror.ok() ? mirror->Sync() : mirror.status();
    if (stopping) return;
    rows.ok() ? metrics.NoteSync(name, began, *rows)
              : metrics.NoteFailure(name, mirror.ok() && mirror->was_taken_over());
    if (std::exchange(last, rows.status()) != rows.status()) {
      rows.ok()
          ? spdlog::info("table {} is in step, after {}", Quote(name), Plural(*rows, "row"))
          : spdlog::error("cannot sync table {}: {}", Quote(name), std::string(last.message()));
    }
    // Partitions move only between syncs, so there is always a pause.
    const absl::Duration took = absl::FromChrono(Clock::now() - began);
    const absl::Duration due =
        rows.ok() ? every : std::clamp(every, absl::Milliseconds(100), absl::Seconds(5));
    const Deadline next = After(std::max(due - took, std::min(took / 4, absl::Seconds(1))));
    while (!stopping && Clock::now() < next)
      std::this_thread::sleep_until(std::min(next, After(absl::Milliseconds(100))));
  }
}

// The service outlasts clusters that are down, so what cannot mend itself is refused first.
absl::Status CheckSide(const char* flag, const ClusterFlags& side) {
  const std::vector<std::string> addresses = SplitAddresses(side.cluster);
  if (addresses.empty())
    return About(flag, absl::InvalidArgumentError("give the shards' addresses"));
  for (const std::string& address : addresses)
    EMBANK_RETURN_IF_ERROR(About(flag, ValidateShardAddress(address)));
  return About(flag, wire::Resolve(side.credentials).status());
}

}  // namespace

absl::StatusOr<int> RunMirror(const MirrorFlags& flags) {
  if (!flags.dtype.empty()) EMBANK_RETURN_IF_ERROR(ParseDType(flags.dtype).status());
  for (const std::string& name : flags.tables) EMBANK_RETURN_IF_ERROR(ValidateTableName(name));
  if (std::set(flags.tables.begin(), flags.tables.end()).size() < flags.tables.size())
    return absl::InvalidArgumentError("--table names a table twice");
  EMBANK_RETURN_IF_ERROR(CheckSide("--cluster", flags));
  EMBANK_RETURN_IF_ERROR(CheckSide("--to", flags.to));
  if (flags.every.empty()) return SyncOnce(flags);
  absl::Duration every;
  if (!absl::ParseDuration(flags.every, &every) || every < absl::Milliseconds(10) ||
      every > absl::Hours(12)) {
    return absl::InvalidArgumentError("--every: " + Quote(flags.every) +
                                      " is not a time from 10ms to 12h, such as 1s or 5m");
  }

  const sigset_t stop_signals = PrepareShardProcess(false);
  MirrorMetrics metrics(flags.tables);
  std::unique_ptr<HttpServer> http;
  if (!flags.metrics_listen.empty()) {
    EMBANK_ASSIGN_OR_RETURN(const ListenAddress listen,
                            ReadListenAddress("--metrics-listen", flags.metrics_listen));
    EMBANK_ASSIGN_OR_RETURN(http, HttpServer::Start(listen.address, metrics.Pages()));
    std::cout << "metrics on " << HostPort{listen.address.host, http->port()}.ToString()
              << std::endl;
  }
  std::atomic<bool> stopping = false;
  std::vector<std::jthread> threads;
  threads.reserve(flags.tables.size());
  for (const std::string& name : flags.tables)
    threads.emplace_back([&] { KeepFresh(flags, name, every, metrics, stopping); });
  int received = 0;
  sigwait(&stop_signals, &received);
  stopping = true;
  return kDone;
}

}  // namespace embank::cli
