#include "server/coordinator/rebalance_target.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/catalog.h"

namespace embank {
namespace {

absl::Status CheckCanTakePart(const Member& shard, const ShardReport& report,
                              const Layout& layout) {
  const std::string name = "shard " + shard.address;
  if (!report.failure.empty()) return absl::DataLossError(absl::StrCat(name, " ", report.failure));
  if (report.instance != shard.instance && layout.IndexOf(shard.instance))
    return absl::DataLossError(name + " restarted and lost its rows; run `embank restore DIR`");
  if (report.instance != shard.instance)
    return absl::FailedPreconditionError(name + " has restarted meanwhile; add it again");
  if (report.protection)
    return absl::FailedPreconditionError(name +
                                         " was started with --replicas 2, and the cluster was not");
  if (report.layout && report.layout->generation != layout.generation)
    return absl::FailedPreconditionError(
        name + " is in another cluster; restart it blank first, with any --data-dir emptied");
  return absl::OkStatus();
}

absl::Status CheckRemainingShards(int64_t remaining, const Layout& layout) {
  if (remaining == 0) {
    return absl::FailedPreconditionError(
        "a cluster needs at least one shard, so not all can be removed");
  }
  if (ValidateMemberCount(remaining, layout.PartitionCount()).ok()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(remaining,
                                                    " shards cannot share the cluster's ",
                                                    Plural(layout.PartitionCount(), "partition")));
}

// `shards` start with the layout's members, and there is a report for each.
absl::Status CheckMovesFit(const std::vector<PlannedMove>& moves, const Layout& layout,
                           const std::vector<Member>& shards,
                           const std::vector<ShardReport>& reports) {
  std::vector<int64_t> held(shards.size());
  for (uint32_t partition = 0; partition < layout.PartitionCount(); ++partition)
    ++held[layout.OwnerOf(partition)];
  std::vector<int64_t> arriving(shards.size());
  for (const PlannedMove& move : moves)
    arriving[move.to] += reports[move.from].memory_used / held[move.from];
  const auto format = [](int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); };
  for (size_t i = 0; i < shards.size(); ++i) {
    const int64_t free = std::max<int64_t>(reports[i].memory_limit - reports[i].memory_used, 0);
    if (arriving[i] <= free) continue;
    return absl::ResourceExhaustedError(
        absl::StrCat("shard ", shards[i].address, " would get ", format(arriving[i]),
                     " of rows, but has ", format(free), " of ", format(reports[i].memory_limit),
                     " free, so nothing was moved; use more shards, or give them more memory"));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<PlannedMove> RebalanceTarget::MovesFrom(const Layout& layout) const {
  std::vector<uint32_t> index_in_shards;
  index_in_shards.reserve(layout.members.size());
  for (const Member& member : layout.members)
    index_in_shards.push_back(std::find(shards.begin(), shards.end(), member) - shards.begin());
  std::vector<uint32_t> owners(layout.PartitionCount());
  for (uint32_t partition = 0; partition < owners.size(); ++partition)
    owners[partition] = index_in_shards[layout.OwnerOf(partition)];
  return PlanMoves(owners, weights);
}

absl::StatusOr<RebalanceTarget> ChooseRebalanceTarget(const Shard& coordinator, Peers& peers,
                                                      const Layout& layout,
                                                      const MemberChange& change,
                                                      absl::Duration timeout) {
  RebalanceTarget target{layout.members, {}};
  for (const Member& shard : change.add) {
    if (!layout.IndexOf(shard.instance)) target.shards.push_back(shard);
  }
  std::vector<Member> others = target.shards;
  others.erase(others.begin() + layout.coordinator);
  std::vector<absl::StatusOr<ShardReport>> answers = peers.Describe(others, timeout);
  answers.insert(answers.begin() + layout.coordinator, coordinator.Report(std::nullopt));

  std::vector<ShardReport> reports;
  int64_t remaining = 0;
  for (size_t i = 0; i < answers.size(); ++i) {
    EMBANK_ASSIGN_OR_RETURN(reports.emplace_back(), std::move(answers[i]));
    EMBANK_RETURN_IF_ERROR(CheckCanTakePart(target.shards[i], reports[i], layout));
    const bool removed =
        std::count(change.remove.begin(), change.remove.end(), target.shards[i].instance) > 0;
    target.weights.push_back(removed ? 0 : std::max<int64_t>(reports[i].memory_limit, 1));
    if (!removed) ++remaining;
  }
  EMBANK_RETURN_IF_ERROR(CheckRemainingShards(remaining, layout));
  const std::vector<PlannedMove> moves = target.MovesFrom(layout);
  EMBANK_RETURN_IF_ERROR(CheckMovesFit(moves, layout, target.shards, reports));
  if (!moves.empty()) {
    spdlog::info("moving {} to balance {}", Plural(std::ssize(moves), "partition"),
                 Plural(remaining, "shard"));
  }
  return target;
}

}  // namespace embank
