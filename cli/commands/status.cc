#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <map>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <embank/cluster_status.h>

#include "cli/commands/commands.h"
#include "cli/commands/report.h"
#include "cli/commands/text_table.h"
#include "common/base/address.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/threads/retry.h"

namespace embank::cli {
namespace {

bool Answered(const ShardStatus& shard) { return shard.state != ShardState::kUnreachable; }

// Whether waiting longer could change anything.
bool Settled(const ShardStatus& shard) {
  return Answered(shard) && shard.state != ShardState::kForming &&
         shard.state != ShardState::kRestoring;
}

bool Usable(const ShardStatus& shard) {
  return shard.state == ShardState::kReady || shard.state == ShardState::kBlank;
}

// A missing shard may also have been asked for under another name.
bool IsDoneWithout(const ShardStatus& shard, const ClusterStatus& status) {
  const auto is_away = [](const ShardStatus& one) { return one.missing && !Answered(one); };
  const auto is_unknown = [](const ShardStatus& one) {
    return !one.missing && !Answered(one) && one.partitions + one.backups == 0;
  };
  return shard.missing || (is_unknown(shard) && std::ranges::count_if(status.shards, is_unknown) <=
                                                    std::ranges::count_if(status.shards, is_away));
}

// Such a zone takes the majority with it.
void NoteCrowdedZones(const ClusterStatus& status, std::vector<std::string>& notes) {
  std::map<std::string, int> zones;
  int members = 0;
  for (const ShardStatus& shard : status.shards) {
    if (shard.state != ShardState::kReady) continue;
    ++zones[shard.zone];
    ++members;
  }
  for (const auto& [zone, shards] : zones) {
    if (zones.size() > 1 && shards > 1 && 2 * shards >= members)
      notes.push_back(absl::StrCat("zone ", Quote(zone), " has ", shards, " of the ", members,
                                   " shards, so nothing would fail over if all of it went"));
  }
}

Json ToJson(const ClusterStatus& status) {
  Json report = {{"shards", Json::array()},
                 {"tables", Json::array()},
                 {"unfinished", Json::array()},
                 {"replicas", status.replicas},
                 {"unprotected_partitions", status.unprotected_partitions},
                 {"failovers", status.failovers},
                 {"problems", status.problems}};
  for (const ShardStatus& shard : status.shards) {
    const auto if_known = [&](const auto& value) { return Answered(shard) ? Json(value) : Json(); };
    Json tables = Json::array();
    for (const TableShare& table : shard.tables) {
      tables.push_back({{"name", table.name},
                        {"stored_rows", table.stored_rows},
                        {"memory_used", table.memory_used}});
    }
    report["shards"].push_back({{"address", shard.address},
                                {"state", ToString(shard.state)},
                                {"device", if_known(shard.device)},
                                {"partitions", shard.partitions},
                                {"backups", shard.backups},
                                {"coordinator", shard.coordinator},
                                {"zone", shard.zone.empty() ? Json() : Json(shard.zone)},
                                {"missing", shard.missing},
                                {"memory_used", if_known(shard.memory_used)},
                                {"memory_limit", if_known(shard.memory_limit)},
                                {"waiting_bytes", if_known(shard.waiting_bytes)},
                                {"tables", if_known(tables)},
                                {"simd", if_known(shard.simd)},
                                {"problem", shard.problem.empty() ? Json() : Json(shard.problem)}});
  }
  for (const TableStatus& table : status.tables) {
    report["tables"].push_back(
        {{"name", table.spec.name},
         {"rows", table.spec.rows == kAnyKey ? Json() : Json(table.spec.rows)},
         {"dim", table.spec.dim},
         {"stored_rows", table.stored_rows},
         {"step", table.step},
         {"memory_used", table.memory_used},
         {"grow", table.spec.grow},
         {"max_rows", table.spec.max_rows == 0 ? Json() : Json(table.spec.max_rows)},
         {"removed_rows", table.removed_rows},
         {"dtype", ToString(table.spec.dtype)},
         {"optimizer", ToString(table.spec.optimizer)}});
  }
  for (const UnfinishedTable& table : status.unfinished) {
    report["unfinished"].push_back(
        {{"name", table.name}, {"restoring", table.restoring}, {"memory_used", table.memory_used}});
  }
  return report;
}

void PrintText(const ClusterStatus& status) {
  TextTable shards = {{"SHARD", "STATE", "DEVICE", "PARTITIONS", "MEMORY"}};
  std::vector<std::string> notes;
  for (const ShardStatus& shard : status.shards) {
    const std::string memory =
        absl::StrCat(Bytes(shard.memory_used), " of ", Bytes(shard.memory_limit));
    shards.push_back(
        {shard.address, ToString(shard.state), Answered(shard) ? shard.device : "-",
         absl::StrCat(shard.partitions,
                      status.replicas == 2 ? " + " + Plural(shard.backups, "backup") : ""),
         Answered(shard) ? memory : "-"});
    for (const TableShare& table : shard.tables)
      shards.push_back({"  " + table.name, "", "", "", Bytes(table.memory_used)});
    if (shard.waiting_bytes > 0)
      shards.push_back({"  (waiting for ranks)", "", "", "", Bytes(shard.waiting_bytes)});
    if (!shard.problem.empty()) notes.push_back(shard.problem);
    if (shard.missing && !Answered(shard))
      notes.push_back("the cluster has gone on without shard " + shard.address +
                      "; start it again, or use `embank shards remove`");
  }
  Print(shards, std::cout);
  if (status.replicas == 2) {
    std::cout << "\nTwo copies: " << Plural(status.unprotected_partitions, "unprotected partition")
              << ", " << Plural(status.failovers, "failover") << " so far.\n";
    NoteCrowdedZones(status, notes);
  }
  notes.insert(notes.end(), status.problems.begin(), status.problems.end());

  TextTable tables = {{"TABLE", "ROWS", "STORED", "DIM", "DTYPE", "MEMORY", "STEP", "OPTIMIZER"}};
  for (const auto& [spec, stored_rows, step, memory_used, removed_rows] : status.tables) {
    if (spec.max_rows != 0) {
      notes.push_back(absl::StrCat("table ", Quote(spec.name), " has removed ",
                                   Plural(removed_rows, "row"),
                                   " to stay within max_rows=", spec.max_rows));
    }
    tables.push_back({spec.name, RowsToString(spec.rows), absl::StrCat(stored_rows),
                      absl::StrCat(spec.dim), ToString(spec.dtype), Bytes(memory_used),
                      absl::StrCat(step), ToString(spec.optimizer)});
  }
  if (!status.tables.empty()) Print(tables, std::cout << '\n');

  TextTable unfinished = {{"UNFINISHED TABLE", "MEMORY", "STATE"}};
  for (const UnfinishedTable& table : status.unfinished) {
    unfinished.push_back({table.name, Bytes(table.memory_used),
                          absl::StrCat(table.restoring ? "restoring" : "importing",
                                       "; if that was cut short, run it again")});
  }
  if (!status.unfinished.empty()) Print(unfinished, std::cout << '\n');
  PrintNotes(notes);
}

// Shows the status again and again, until Ctrl-C.
absl::StatusOr<int> Watch(const std::vector<std::string>& addresses, absl::Duration timeout,
                          const StatusFlags& flags) {
  if (!(flags.interval_seconds > 0))
    return absl::InvalidArgumentError("--interval must be above zero");
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  const timespec interval =
      absl::ToTimespec(std::min(absl::Seconds(flags.interval_seconds), kLongestWait));
  const bool terminal = isatty(STDOUT_FILENO) != 0;
  do {
    EMBANK_ASSIGN_OR_RETURN(const ClusterStatus status,
                            GetClusterStatus(addresses, timeout, flags.credentials));
    if (flags.json) {
      PrintJson(ToJson(status), -1);
    } else {
      std::cout << (terminal ? "\x1b[H\x1b[J" : "")
                << absl::FormatTime("%F %T\n\n", absl::Now(), absl::LocalTimeZone());
      PrintText(status);
      std::cout << std::endl;
    }
  } while (std::cout && sigtimedwait(&stop_signals, nullptr, &interval) < 0);
  return kDone;
}

}  // namespace

absl::StatusOr<int> Status(const StatusFlags& flags) {
  const std::vector<std::string> addresses = SplitAddresses(flags.cluster);
  if (addresses.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("which shards? Give --cluster HOST:PORT,... or set ", kClusterVariable));
  }
  const double seconds = flags.timeout_seconds.value_or(flags.wait ? 30 : 2);
  if (!(seconds > 0)) return absl::InvalidArgumentError("--timeout must be above zero");
  if (flags.watch) return Watch(addresses, absl::Seconds(seconds), flags);
  ClusterStatus status;
  const auto all = [&](auto test) {
    return std::ranges::all_of(status.shards, [&](const ShardStatus& shard) {
      return test(shard) || IsDoneWithout(shard, status);
    });
  };
  constexpr absl::Duration kPause = absl::Milliseconds(100);
  // One frozen shard must not take all the time in which its backups take over.
  absl::Duration look = flags.wait ? absl::Seconds(2) : absl::InfiniteDuration();
  for (Retry retry({kPause}, absl::Seconds(seconds));; retry.Pause()) {
    EMBANK_ASSIGN_OR_RETURN(
        status, GetClusterStatus(addresses, std::min(look, retry.time_left()), flags.credentials));
    if (status.replicas == 1) look *= 2;
    // A last look with hardly any time left would find even healthy shards silent.
    if (!flags.wait ||
        (all(Settled) && status.unprotected_partitions == 0 && status.problems.empty()) ||
        retry.time_left() < 4 * kPause)
      break;
  }
  flags.json ? PrintJson(ToJson(status)) : PrintText(status);

  if (flags.wait && !all(Usable)) return absl::UnavailableError("not every shard is ready");
  if (flags.wait && !status.problems.empty()) return absl::UnavailableError(status.problems[0]);
  if (flags.wait && status.unprotected_partitions > 0)
    return absl::UnavailableError("not every partition has two copies");
  if (std::ranges::none_of(status.shards, Answered))
    return absl::UnavailableError("no shard answered");
  return kDone;
}

}  // namespace embank::cli
