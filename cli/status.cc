#include <algorithm>
#include <functional>
#include <iostream>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <embank/cluster_status.h>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/text_table.h"
#include "common/address.h"
#include "common/deadline.h"
#include "common/spec.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace embank::cli {
namespace {

using Json = nlohmann::ordered_json;

bool Answered(const ShardStatus& shard) { return shard.state != ShardState::kUnreachable; }

// Whether waiting longer could change anything.
bool Settled(const ShardStatus& shard) {
  return Answered(shard) && shard.state != ShardState::kForming;
}

bool Usable(const ShardStatus& shard) {
  return shard.state == ShardState::kReady || shard.state == ShardState::kBlank;
}

void PrintJson(const ClusterStatus& status) {
  Json report = {{"shards", Json::array()}, {"tables", Json::array()}};
  for (const ShardStatus& shard : status.shards) {
    const auto if_known = [&](const auto& value) { return Answered(shard) ? Json(value) : Json(); };
    report["shards"].push_back({{"address", shard.address},
                                {"state", ToString(shard.state)},
                                {"device", if_known(shard.device)},
                                {"partitions", shard.partitions},
                                {"memory_used", if_known(shard.memory_used)},
                                {"memory_limit", if_known(shard.memory_limit)},
                                {"simd", if_known(shard.simd)},
                                {"problem", shard.problem.empty() ? Json() : Json(shard.problem)}});
  }
  for (const TableStatus& table : status.tables) {
    report["tables"].push_back({{"name", table.spec.name},
                                {"rows", table.spec.rows},
                                {"dim", table.spec.dim},
                                {"stored_rows", table.stored_rows},
                                {"step", table.step},
                                {"dtype", ToString(table.spec.dtype)},
                                {"optimizer", ToString(table.spec.optimizer)}});
  }
  std::cout << report.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

void PrintText(const ClusterStatus& status) {
  TextTable shards = {{"SHARD", "STATE", "DEVICE", "PARTITIONS", "MEMORY"}};
  for (const ShardStatus& shard : status.shards) {
    const std::string memory =
        absl::StrCat(FormatBytes(static_cast<double>(shard.memory_used)), " of ",
                     FormatBytes(static_cast<double>(shard.memory_limit)));
    shards.push_back({shard.address, ToString(shard.state), Answered(shard) ? shard.device : "-",
                      absl::StrCat(shard.partitions), Answered(shard) ? memory : "-"});
  }
  Print(shards, std::cout);

  TextTable tables = {{"TABLE", "ROWS", "DIM", "DTYPE", "SIZE", "STEP", "OPTIMIZER"}};
  for (const auto& [spec, stored_rows, step] : status.tables) {
    tables.push_back({spec.name, absl::StrCat(spec.rows), absl::StrCat(spec.dim),
                      ToString(spec.dtype), FormatBytes(TableBytes(spec)), absl::StrCat(step),
                      ToString(spec.optimizer)});
  }
  if (!status.tables.empty()) Print(tables, std::cout << '\n');

  const char* separator = "\n";
  for (const ShardStatus& shard : status.shards) {
    if (!shard.problem.empty()) std::cout << std::exchange(separator, "") << shard.problem << '\n';
  }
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
  const Deadline deadline = After(absl::Seconds(seconds));
  ClusterStatus status;
  const auto all = [&](auto test) {
    return std::all_of(status.shards.begin(), status.shards.end(), test);
  };
  constexpr absl::Duration kPause = absl::Milliseconds(100);
  while (true) {
    EMBANK_ASSIGN_OR_RETURN(status, GetClusterStatus(addresses, Until(deadline)));
    // A last look with hardly any time left would find even healthy shards silent.
    if (!flags.wait || all(Settled) || Until(deadline) < 4 * kPause) break;
    absl::SleepFor(kPause);
  }
  flags.json ? PrintJson(status) : PrintText(status);

  if (flags.wait && !all(Usable)) return absl::UnavailableError("not every shard is ready");
  if (all(std::not_fn(Answered))) return absl::UnavailableError("no shard answered");
  return kDone;
}

}  // namespace embank::cli
