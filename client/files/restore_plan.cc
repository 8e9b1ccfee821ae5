#include "client/files/restore_plan.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "client/routing/join.h"
#include "client/routing/router.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/features.h"
#include "common/model/outcome.h"
#include "common/model/spec.h"
#include "common/sizing/sizing.h"
#include "common/threads/deadline.h"

namespace embank::internal {
namespace {

// Whether it is a committed table that the checkpoint does not replace.
bool IsOtherTable(const TableEntry& entry, const io::Manifest& manifest) {
  const auto replaces = [&](const io::SavedTable& table) {
    return table.spec.name == entry.spec.name;
  };
  return !entry.staged && std::none_of(manifest.tables.begin(), manifest.tables.end(), replaces);
}

absl::Status WithAdvice(const absl::Status& status) {
  if (!IsTransient(status)) return status;
  return {
      status.code(),
      absl::StrCat(status.message(),
                   "; start it, or restore onto the others by leaving it out of the addresses")};
}

// Whether every member still has its rows.
absl::StatusOr<bool> IsWhole(const Layout& layout, const Reports& members) {
  bool lost_a_newcomer = false;
  for (uint32_t i = 0; i < members.size(); ++i) {
    if (members[i].ok() && members[i]->instance == layout.members[i].instance &&
        members[i]->failure.empty())
      continue;
    if (i == layout.coordinator || layout.HasPartitions(i)) return false;
    lost_a_newcomer = true;
  }
  if (!lost_a_newcomer) return true;
  return absl::FailedPreconditionError(
      "a shard has failed while it was being added; run the restore again in a few seconds");
}

// Whether giving up on silent members would also drop a table, or a live member that is not listed.
bool WouldLoseMore(const Reports& members, const Reports& given, const io::Manifest& manifest) {
  return std::any_of(members.begin(), members.end(), [&](const auto& member) {
    if (!member.ok()) return false;
    const auto is_it = [&](const auto& report) { return report->instance == member->instance; };
    const auto is_other = [&](const TableReport& table) {
      return IsOtherTable(table.entry, manifest);
    };
    return std::none_of(given.begin(), given.end(), is_it) ||
           std::any_of(member->tables.begin(), member->tables.end(), is_other);
  });
}

// Gives the members that did not answer more time, since they may be in a planned restart.
void AwaitSilent(const Cluster& cluster, absl::Duration timeout, Reports& members) {
  const Deadline deadline = After(timeout);
  for (size_t i = 0; i < members.size() && Clock::now() < deadline; ++i) {
    if (members[i].ok()) continue;
    const absl::StatusOr<Reports> back = ProbeAll({cluster.endpoints[i]}, Until(deadline));
    if (back.ok()) members[i] = back->front();
  }
}

void AddAncestor(uint64_t generation, Layout& layout) {
  if (layout.Replaces(generation)) return;
  if (layout.ancestors.size() == kMostAncestors) layout.ancestors.erase(layout.ancestors.begin());
  layout.ancestors.push_back(generation);
}

}  // namespace

absl::StatusOr<RestorePlan> PlanRestore(const std::vector<std::string>& addresses,
                                        const Cluster& own, const io::Manifest& manifest,
                                        absl::Duration timeout) {
  EMBANK_ASSIGN_OR_RETURN(Cluster joined, JoinCluster(addresses, own.network(), timeout));
  const Endpoints listed = joined.listed;
  const absl::StatusOr<Reports> answers = ProbeAll(listed, timeout);
  EMBANK_RETURN_IF_ERROR(WithAdvice(answers.status()));
  const Reports& given = *answers;
  const Cluster old = *Router(std::move(joined)).Refresh();
  Reports members = Probe(old.endpoints, timeout);
  // One lost reply from a shard that has just answered must not cost the cluster its other tables.
  for (const auto& report : given) {
    const std::optional<uint32_t> member = old.layout.IndexOf(report->instance);
    if (member && !members[*member].ok()) members[*member] = report;
  }
  if (WouldLoseMore(members, given, manifest)) AwaitSilent(old, timeout, members);
  EMBANK_ASSIGN_OR_RETURN(const bool whole, IsWhole(old.layout, members));
  // A job that restarts still lists the shards that were removed while it ran.
  const bool all_members = std::all_of(given.begin(), given.end(), [&](const auto& report) {
    return old.layout.IndexOf(report->instance) ||
           (report->last_layout && report->last_layout->generation == old.layout.generation);
  });

  RestorePlan plan{old, {}, {}, whole && all_members};
  Layout& layout = plan.cluster.layout;
  if (!plan.keeps_other_tables) {
    EMBANK_ASSIGN_OR_RETURN(std::vector<Member> chosen, MembersOf(listed, given));
    const uint32_t partitions = old.layout.partitioner().partitions();
    // The cluster has its partitions already, so the advice to start with more does not apply.
    if (!ValidateMemberCount(chosen.size(), partitions).ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          chosen.size(), " shards cannot share the cluster's ", Plural(partitions, "partition")));
    }
    layout = DealPartitions(0, std::move(chosen), 0, partitions);
    layout.ancestors = old.layout.ancestors;
    plan.cluster.endpoints = listed;
  }
  layout.generation = RandomId();
  AddAncestor(own.layout.generation, layout);
  for (const auto& report : plan.keeps_other_tables ? members : given) {
    plan.shards.push_back(*report);
    if (!report->layout) continue;
    if (!report->layout->IsRelatedTo(old.layout))
      return absl::FailedPreconditionError("a shard has joined another cluster meanwhile");
    AddAncestor(report->layout->generation, layout);
    for (const TableReport& table : report->tables) plan.known.push_back(table.entry);
  }
  AddAncestor(old.layout.generation, layout);

  const auto other =
      std::find_if(plan.known.begin(), plan.known.end(),
                   [&](const TableEntry& entry) { return IsOtherTable(entry, manifest); });
  if (whole && !all_members && other != plan.known.end()) {
    return absl::FailedPreconditionError(
        absl::StrCat("table ", Quote(other->spec.name),
                     " is not in the checkpoint, and restoring onto other shards would lose it; "
                     "drop it, or give only the cluster's own shards"));
  }
  return plan;
}

absl::Status CheckHasFeatures(const RestorePlan& plan, const io::Manifest& manifest) {
  for (const io::SavedTable& table : manifest.tables) {
    const Features needed = FeaturesOf(table.spec);
    for (size_t i = 0; i < plan.shards.size(); ++i) {
      const std::string& address = plan.cluster.endpoints[i]->address();
      EMBANK_RETURN_IF_ERROR(
          AboutTable(table.spec.name, CheckFeatures(address, plan.shards[i].features, needed)));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFits(const RestorePlan& plan, const io::Manifest& manifest,
                       const std::vector<std::vector<int64_t>>& rows) {
  for (size_t member = 0; member < plan.shards.size(); ++member) {
    const ShardReport& shard = plan.shards[member];
    int64_t kept = 0;
    int64_t tables = std::ssize(manifest.tables);
    for (const TableReport& table : shard.tables) {
      if (!plan.keeps_other_tables || !IsOtherTable(table.entry, manifest)) continue;
      kept += table.memory_used;
      ++tables;
    }
    if (tables > kMaxTables)
      return absl::FailedPreconditionError(
          absl::StrCat("the cluster would have over ", kMaxTables, " tables; drop some"));
    double needed = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      needed += LoadedBytes(manifest.tables[i].spec, rows[i][member], shard.memory_limit);
    }
    const auto refuse = [&](const char* holder, int64_t bytes_left) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the checkpoint needs ", FormatBytes(needed), " on shard ",
                       plan.cluster.endpoints[member]->address(), ", but ", holder, " leaves ",
                       FormatBytes(static_cast<double>(std::max<int64_t>(bytes_left, 0))),
                       "; restore onto more shards, or give them more memory"));
    };
    if (needed > static_cast<double>(shard.memory_limit - kept))
      return refuse("its limit", shard.memory_limit - kept);
    const int64_t freed = shard.memory_used - kept;
    if (shard.memory_available &&
        needed - static_cast<double>(freed) > static_cast<double>(*shard.memory_available)) {
      return refuse("its machine", *shard.memory_available + freed);
    }
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
