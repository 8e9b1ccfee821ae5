#include "client/files/restore_plan.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include <absl/strings/str_cat.h>

#include "client/files/survivors.h"
#include "client/routing/join.h"
#include "client/routing/router.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/features.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "common/threads/retry.h"

namespace embank::internal {
namespace {

// What the shards say of themselves.
struct Survey {
  Cluster old;
  Reports members;  // In the order of the old layout.
  Endpoints listed;
  Reports given;  // For each of those. They are all OK.
};

bool IsOtherTable(const TableEntry& entry, const RestoreGoal& goal) {
  return entry.HoldsItsName() && !goal.names.contains(entry.spec.name);
}

absl::Status WithAdvice(const absl::Status& status) {
  if (!IsTransient(status)) return status;
  return {
      status.code(),
      absl::StrCat(status.message(),
                   "; start it, or restore onto the others by leaving it out of the addresses")};
}

bool HasItsRows(const Survey& survey, size_t member) {
  const absl::StatusOr<ShardReport>& report = survey.members[member];
  return report.ok() && report->instance == survey.old.layout.members[member].instance &&
         report->failure.empty() && (report->layout || !report->protection);
}

// Whether every member still has its rows.
absl::StatusOr<bool> IsWhole(const Survey& survey) {
  const Layout& layout = survey.old.layout;
  bool lost_a_newcomer = false;
  for (uint32_t i = 0; i < layout.members.size(); ++i) {
    if (HasItsRows(survey, i)) continue;
    if (i == layout.coordinator || layout.HasPartitions(i)) return false;
    lost_a_newcomer = true;
  }
  if (!lost_a_newcomer) return true;
  return absl::FailedPreconditionError(
      "a shard has failed while it was being added; run the restore again in a few seconds");
}

// Whether giving up on silent members would also drop a table, or a live member that is not listed.
bool WouldLoseMore(const Survey& survey, const RestoreGoal& goal) {
  return std::ranges::any_of(survey.members, [&](const auto& member) {
    if (!member.ok()) return false;
    const auto is_it = [&](const auto& report) { return report->instance == member->instance; };
    const auto is_other = [&](const TableReport& table) { return IsOtherTable(table.entry, goal); };
    return (!goal.lost_only && std::ranges::none_of(survey.given, is_it)) ||
           std::ranges::any_of(member->tables, is_other);
  });
}

// Gives the members that did not answer more time, since they may be in a planned restart.
void AwaitSilent(const RestoreGoal& goal, Survey& survey) {
  const Deadline deadline = After(survey.old.timeout);
  for (size_t i = 0; i < survey.members.size() && Clock::now() < deadline; ++i) {
    if (survey.members[i].ok() || goal.given_up.contains(survey.old.layout.members[i].instance))
      continue;
    const absl::StatusOr<Reports> back = ProbeAll({survey.old.endpoints[i]}, Until(deadline));
    if (back.ok()) survey.members[i] = back->front();
  }
}

std::vector<ShardReport> Survivors(const Survey& survey) {
  std::vector<ShardReport> survivors;
  for (size_t i = 0; i < survey.members.size(); ++i) {
    if (HasItsRows(survey, i)) survivors.push_back(*survey.members[i]);
  }
  return survivors;
}

// Whether the cluster keeps two copies, and has one of every row.
bool CouldFailOver(const Survey& survey) {
  const std::vector<ShardReport> survivors = Survivors(survey);
  return !survivors.empty() && survivors[0].protection &&
         HaveEveryPartition(survivors, survey.old.layout.PartitionCount());
}

// For a cluster with two copies that is whole, or becomes so by itself. A job still lists the
// shards that it has failed over from, so those that are silent are passed over.
std::optional<Survey> SurveyAfterFailover(Router& router, const Endpoints& listed) {
  const absl::Duration brief = std::min(router.timeout(), absl::Seconds(1));
  Survey survey;
  for (Retry retry({absl::Milliseconds(100)}, router.timeout());;) {
    survey.old = *router.Refresh();
    survey.members = Probe(survey.old.endpoints, brief);
    if (Survivors(survey).size() == survey.members.size()) break;
    if (!CouldFailOver(survey) || !retry.Pause()) return std::nullopt;
  }
  const Reports reports = Probe(listed, brief);
  for (size_t i = 0; i < listed.size(); ++i) {
    if (!reports[i].ok()) continue;
    survey.listed.push_back(listed[i]);
    survey.given.push_back(reports[i]);
  }
  return survey;
}

absl::StatusOr<Survey> SurveyShards(const RestoreGoal& goal) {
  const absl::Duration timeout = goal.own.timeout;
  Reports first;
  EMBANK_ASSIGN_OR_RETURN(Cluster joined,
                          JoinCluster(goal.addresses, goal.own.network(), timeout, &first));
  const Endpoints listed = joined.listed;
  Router router(std::move(joined));
  const auto has_copies = [](const auto& report) { return report.ok() && report->protection; };
  if (std::ranges::any_of(first, has_copies)) {
    if (std::optional<Survey> survey = SurveyAfterFailover(router, listed))
      return *std::move(survey);
  }
  absl::StatusOr<Reports> given = ProbeAll(listed, timeout);
  EMBANK_RETURN_IF_ERROR(WithAdvice(given.status()));
  Survey survey{*router.Refresh(), {}, listed, *std::move(given)};
  survey.members = Probe(survey.old.endpoints, timeout);
  // One lost reply from a shard that has just answered must not cost the cluster its other tables.
  for (const auto& report : survey.given) {
    const std::optional<uint32_t> member = survey.old.layout.IndexOf(report->instance);
    if (member && !survey.members[*member].ok()) survey.members[*member] = report;
  }
  if (WouldLoseMore(survey, goal) && !CouldFailOver(survey)) AwaitSilent(goal, survey);
  return survey;
}

// A job that restarts still lists the shards that were removed while it ran. With two copies, a
// blank shard that belongs to the cluster joins by itself.
bool ListsOnlyMembers(const Survey& survey) {
  const Layout& layout = survey.old.layout;
  return std::ranges::all_of(survey.given, [&](const auto& report) {
    return layout.IndexOf(report->instance) || report->protection ||
           (report->last_layout && report->last_layout->generation == layout.generation);
  });
}

// The catalog of the latest generation counts. A shard that was left out of it has an older one.
void NoteKnownTables(const Survey& survey, RestorePlan& plan) {
  for (size_t i = 0; i < survey.members.size(); ++i) {
    const absl::StatusOr<ShardReport>& report = survey.members[i];
    if (!report.ok() || !report->layout ||
        report->layout->generation != survey.old.layout.generation)
      continue;
    for (const TableReport& table : report->tables) {
      // A released client's restore gives its tables no epoch, but they have their names too.
      if (!table.entry.HoldsItsName() && !report->restoring) continue;
      TableReport& known = plan.known.try_emplace(table.entry.spec.name, table).first->second;
      if (i == survey.old.layout.coordinator) known.entry = table.entry;
      known.step = std::max(known.step, table.step);
    }
  }
}

// Shards at the addresses of the old members get those members' partitions, which are known to fit.
void KeepPlacementIfSameAddresses(const Layout& old, Layout& layout) {
  if (old.members.size() != layout.members.size()) return;
  std::vector<uint32_t> index_of;
  for (const Member& member : old.members) {
    const auto found = std::ranges::find(layout.members, member.address, &Member::address);
    if (found == layout.members.end()) return;
    index_of.push_back(found - layout.members.begin());
  }
  for (uint32_t partition = 0; partition < old.PartitionCount(); ++partition)
    layout.placement.SetOwner(partition, index_of[old.OwnerOf(partition)]);
}

// Makes the plan's cluster of these shards, whose reports are all OK.
absl::Status FormAnew(const Survey& survey, const Endpoints& shards, const Reports& reports,
                      RestorePlan& plan) {
  const Layout& old = survey.old.layout;
  EMBANK_ASSIGN_OR_RETURN(std::vector<Member> chosen, MembersOf(shards, reports));
  // The cluster has its partitions already, so the advice to start with more does not apply.
  if (!ValidateMemberCount(chosen.size(), old.PartitionCount()).ok()) {
    return absl::InvalidArgumentError(absl::StrCat(chosen.size(),
                                                   " shards cannot share the cluster's ",
                                                   Plural(old.PartitionCount(), "partition")));
  }
  Layout& layout = plan.cluster.layout;
  layout = DealPartitions(old.generation, std::move(chosen), 0, old.PartitionCount());
  layout.ancestors = old.ancestors;
  KeepPlacementIfSameAddresses(old, layout);
  plan.cluster.endpoints = shards;
  plan.keeps_other_tables = false;
  for (const auto& report : reports) plan.shards.push_back(*report);
  return absl::OkStatus();
}

// The surviving members come first, and keep their partitions.
absl::Status FormAroundSurvivors(const Survey& survey, RestorePlan& plan) {
  Endpoints shards;
  Reports reports;
  for (size_t i = 0; i < survey.members.size(); ++i) {
    if (!HasItsRows(survey, i) || !survey.members[i]->layout) continue;
    shards.push_back(survey.old.endpoints[i]);
    reports.push_back(survey.members[i]);
    reports.back()->advertised_address = survey.old.layout.members[i].address;
  }
  const size_t survivors = shards.size();
  for (size_t i = 0; i < survey.given.size(); ++i) {
    const auto is_it = [&](const auto& one) { return one->instance == survey.given[i]->instance; };
    if (std::ranges::any_of(reports, is_it)) continue;
    // It was left out of the cluster before, and would take its old rows for current ones.
    if (survey.given[i]->layout) {
      return absl::FailedPreconditionError(
          absl::StrCat("shard ", survey.listed[i]->address(),
                       " has rows from before an earlier restore; restart it blank"));
    }
    shards.push_back(survey.listed[i]);
    reports.push_back(survey.given[i]);
  }
  EMBANK_RETURN_IF_ERROR(FormAnew(survey, shards, reports, plan));
  plan.lost = DealLostPartitions(survey.old.layout, plan.shards, survivors, plan.cluster.layout);
  return absl::OkStatus();
}

void AddAncestor(uint64_t generation, Layout& layout) {
  if (layout.Replaces(generation)) return;
  if (layout.ancestors.size() == kMostAncestors) layout.ancestors.erase(layout.ancestors.begin());
  layout.ancestors.push_back(generation);
}

bool HasEpochs(const ShardReport& shard) {
  return CheckFeatures("", shard.features, {kTableRestores}).ok();
}

// For a cluster that is whole and keeps its members.
std::string WhyFenceAll(const RestorePlan& plan) {
  for (size_t i = 0; i < plan.shards.size(); ++i) {
    const ShardReport& shard = plan.shards[i];
    if (!HasEpochs(shard))
      return "shard " + plan.cluster.endpoints[i]->address() + " is of an older release";
    if (shard.restoring ||
        (shard.layout && shard.layout->generation != plan.cluster.layout.generation))
      return "an earlier restore that did so was cut short";
  }
  return "";
}

}  // namespace

bool RestorePlan::KnowsEpochs() const { return std::ranges::all_of(shards, HasEpochs); }

void RestorePlan::FenceAll(std::string why) {
  if (!why_it_fences_all.empty()) return;
  why_it_fences_all = std::move(why);
  Layout& layout = cluster.layout;
  for (const ShardReport& shard : shards) {
    if (shard.layout) AddAncestor(shard.layout->generation, layout);
  }
  AddAncestor(std::exchange(layout.generation, RandomId()), layout);
}

bool RestorePlan::KeepsRowsOf(const std::string& name) const {
  const auto found = known.find(name);
  return lost_only && found != known.end() &&
         (!found->second.entry.staged || found->second.entry.keeps_rows);
}

std::vector<uint32_t> RestorePlan::LostBy(const std::string& name) const {
  std::vector<uint32_t> all;
  std::ranges::set_union(lost, known.at(name).entry.lost, std::back_inserter(all));
  return all;
}

absl::StatusOr<RestorePlan> PlanRestore(const RestoreGoal& goal) {
  EMBANK_ASSIGN_OR_RETURN(const Survey survey, SurveyShards(goal));
  for (size_t i = 1; i < survey.listed.size(); ++i)
    EMBANK_RETURN_IF_ERROR(CheckSameReplicas(*survey.listed[0], *survey.given[0], *survey.listed[i],
                                             *survey.given[i]));
  EMBANK_ASSIGN_OR_RETURN(const bool whole, IsWhole(survey));
  const auto was_refilling = [](const auto& report) {
    return report.ok() && !report->lost.empty();
  };
  RestorePlan plan{survey.old, {}};
  plan.lost_only = goal.lost_only;
  NoteKnownTables(survey, plan);
  for (size_t i = 0; i < survey.members.size(); ++i) {
    if (!survey.members[i].ok()) plan.silent.push_back(survey.old.layout.members[i].instance);
  }
  std::string why = "the cluster had lost a shard";
  if (goal.lost_only && (!whole || std::ranges::any_of(survey.members, was_refilling))) {
    EMBANK_RETURN_IF_ERROR(FormAroundSurvivors(survey, plan));
  } else if (!whole || (!goal.lost_only && !ListsOnlyMembers(survey))) {
    EMBANK_RETURN_IF_ERROR(FormAnew(survey, survey.listed, survey.given, plan));
    if (whole) why = "it put the cluster on other shards";
  } else {
    for (const auto& report : survey.members) plan.shards.push_back(*report);
    why = WhyFenceAll(plan);
  }
  for (const ShardReport& shard : plan.shards) {
    if (shard.layout && !shard.layout->IsRelatedTo(survey.old.layout))
      return absl::FailedPreconditionError("a shard has joined another cluster meanwhile");
  }
  for (const auto& [name, table] : plan.known) {
    if (!plan.keeps_other_tables && IsOtherTable(table.entry, goal))
      (plan.KeepsRowsOf(name) ? plan.waiting : plan.dropped).push_back(name);
  }
  std::ranges::sort(plan.waiting);
  std::ranges::sort(plan.dropped);
  if (whole && !goal.lost_only && !plan.dropped.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("table ", Quote(plan.dropped[0]),
                     " is not in the checkpoint, and restoring onto other shards would lose it; "
                     "drop it, or give only the cluster's own shards"));
  }
  if (!goal.lost_only && !plan.dropped.empty() && CouldFailOver(survey)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the cluster has not failed over, and this restore would drop table ",
        Quote(plan.dropped[0]),
        ", whose rows all still have a copy; start the silent shards again, or keep every row "
        "with lost_only"));
  }
  if (!why.empty()) {
    AddAncestor(goal.own.layout.generation, plan.cluster.layout);
    plan.FenceAll(why);
  }
  return plan;
}

}  // namespace embank::internal
