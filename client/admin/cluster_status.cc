#include <algorithm>
#include <optional>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/cluster_status.h>

#include "client/admin/table_totals.h"
#include "client/routing/cluster.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/network.h"

namespace embank {
namespace {

struct Answer {
  std::string address;
  absl::StatusOr<ShardReport> report;
  bool shown = false;
};

void Ask(const internal::Endpoints& endpoints, absl::Duration timeout,
         std::vector<Answer>& answers) {
  auto reports = internal::Probe(endpoints, timeout);
  for (size_t i = 0; i < endpoints.size(); ++i) {
    answers.push_back({endpoints[i]->address(), std::move(reports[i])});
  }
}

bool IsFrom(const Answer& answer, const Member& member) {
  return answer.report.ok() && answer.report->instance == member.instance;
}

// The member's own answer, or else whatever was found at its address.
Answer* FindAnswer(std::vector<Answer>& answers, const Member& member) {
  Answer* at_address = nullptr;
  for (Answer& answer : answers) {
    if (IsFrom(answer, member)) return &answer;
    if (answer.address == member.address) at_address = &answer;
  }
  return at_address;
}

// The latest layout of the first cluster that is found. If all the shards are blank, it is that of
// the cluster that one of them was last in.
std::optional<Layout> LatestLayout(const std::vector<Answer>& answers) {
  std::optional<Layout> latest;
  for (const auto which : {&ShardReport::layout, &ShardReport::last_layout}) {
    for (const Answer& answer : answers) {
      if (!answer.report.ok()) continue;
      const std::optional<Layout>& found = (*answer.report).*which;
      if (found && (!latest || found->Follows(*latest))) latest = found;
    }
  }
  return latest;
}

// The latest that a shard with this layout has reported, or null.
const Protection* ProtectionOf(const Layout& layout, const std::vector<Answer>& answers) {
  const Protection* latest = nullptr;
  for (const Answer& answer : answers) {
    if (!answer.report.ok() || !answer.report->protection || answer.report->layout != layout)
      continue;
    if (latest == nullptr || answer.report->protection->version > latest->version)
      latest = &*answer.report->protection;
  }
  return latest;
}

std::vector<std::string> MissingFrom(const Layout& layout, const std::vector<Answer>& answers) {
  const Protection* const protection = ProtectionOf(layout, answers);
  return protection != nullptr ? protection->missing : std::vector<std::string>();
}

internal::Endpoints Unasked(const Layout& layout, std::vector<Answer>& answers,
                            const wire::SharedNetwork& network) {
  internal::Endpoints endpoints;
  for (const Member& member : layout.members) {
    if (FindAnswer(answers, member) == nullptr)
      endpoints.push_back(std::make_shared<wire::Endpoint>(member.address, network));
  }
  for (const std::string& address : MissingFrom(layout, answers)) {
    if (std::ranges::count(answers, address, &Answer::address) == 0)
      endpoints.push_back(std::make_shared<wire::Endpoint>(address, network));
  }
  return endpoints;
}

// `member` is the one expected to answer, or null for an address outside the layout.
ShardStatus Judge(const Answer& answer, const Member* member) {
  ShardStatus status;
  status.address = answer.address;
  if (!answer.report.ok()) {
    status.problem = std::string(answer.report.status().message());
    return status;
  }
  const ShardReport& report = *answer.report;
  status.device = report.device;
  status.simd = report.simd;
  status.memory_used = report.memory_used;
  status.memory_limit = report.memory_limit;
  status.waiting_bytes = report.waiting_bytes;
  if (report.protection) status.zone = report.protection->zone;
  for (const TableReport& table : internal::TableTotals(report, {&report, 1})) {
    if (!table.entry.staged)
      status.tables.push_back({table.entry.spec.name, table.stored_rows, table.memory_used});
  }
  if (!report.failure.empty()) {
    status.state = ShardState::kLost;
    status.problem = absl::StrCat("shard ", answer.address, " ", report.failure);
  } else if (member != nullptr && !IsFrom(answer, *member)) {
    status.state = ShardState::kLost;
    status.problem = absl::StrCat("shard ", answer.address, " restarted and lost its rows");
  } else if (member != nullptr && report.restoring) {
    status.state = ShardState::kRestoring;
  } else if (member != nullptr) {
    status.state = report.layout ? ShardState::kReady : ShardState::kForming;
  } else if (report.layout) {
    status.state = ShardState::kForeign;
    status.problem = absl::StrCat("shard ", answer.address, " is in another cluster");
  } else {
    status.state = report.claimed ? ShardState::kForming : ShardState::kBlank;
  }
  return status;
}

void AddMembers(const Layout& layout, std::vector<Answer>& answers, ClusterStatus& status) {
  std::vector<ShardReport> ready;
  size_t catalog_holder = 0;  // The coordinator if it answered; any other member has a copy.
  for (uint32_t index = 0; index < layout.members.size(); ++index) {
    const Member& member = layout.members[index];
    const Answer& found = *FindAnswer(answers, member);
    ShardStatus& shard = status.shards.emplace_back(Judge(found, &member));
    shard.partitions = std::ssize(layout.PartitionsOf(index));
    shard.coordinator = index == layout.coordinator;
    for (Answer& answer : answers) {
      answer.shown = answer.shown || IsFrom(answer, member) || answer.address == found.address;
    }
    if (shard.state != ShardState::kReady) continue;
    if (index == layout.coordinator) catalog_holder = ready.size();
    ready.push_back(*found.report);
  }
  if (ready.empty()) return;
  for (const TableReport& table : internal::TableTotals(ready[catalog_holder], ready)) {
    if (table.entry.staged) {
      status.unfinished.push_back(
          {table.entry.spec.name, table.entry.restoring, table.memory_used});
    } else {
      status.tables.push_back(
          {table.entry.spec, table.stored_rows, table.step, table.memory_used, table.removed_rows});
    }
  }
}

void ExplainTooFew(const std::vector<ShardStatus>& members, std::vector<std::string>& problems) {
  const size_t heard =
      members.size() - std::ranges::count(members, ShardState::kUnreachable, &ShardStatus::state);
  if (members.size() == 1) {
    problems.emplace_back(
        "two copies need two shards; start any that is missing, or use `embank shards add`");
  } else if (members.size() > 2 && 2 * heard <= members.size()) {
    problems.push_back(absl::StrCat(heard, " of the ", members.size(),
                                    " shards answer, and a failover needs more than half; start "
                                    "the others again, even without their rows"));
  }
}

// The status has the layout's members, and no other shards yet.
void AddProtection(const Layout& layout, const std::vector<Answer>& answers,
                   ClusterStatus& status) {
  for (const Answer& answer : answers) {
    if (!answer.report.ok() || !answer.report->protection) continue;
    const ShardReport& report = *answer.report;
    status.replicas = 2;
    if (!report.protection->store_problem.empty() && status.problems.empty())
      status.problems.push_back(report.protection->store_problem + "; nothing can fail over");
  }
  if (status.replicas == 2) status.unprotected_partitions = layout.PartitionCount();
  const Protection* const latest = ProtectionOf(layout, answers);
  if (latest == nullptr) return;
  const Protection& protection = *latest;
  status.failovers = protection.failovers;
  if (protection.lacks_room)
    status.problems.emplace_back(
        "no shard has room for a copy that is needed; add a shard, or free some memory");
  const auto has_rows = [&](uint32_t member) {
    return status.shards[member].state == ShardState::kReady ||
           status.shards[member].state == ShardState::kRestoring;
  };
  int64_t missing = 0;
  for (uint32_t partition = 0; partition < layout.PartitionCount(); ++partition) {
    const uint32_t backup = protection.backups[partition];
    if (!has_rows(layout.OwnerOf(partition)) &&
        (backup == Protection::kNoBackup || !has_rows(backup)))
      ++missing;
    if (backup == Protection::kNoBackup) continue;
    ++status.shards[backup].backups;
    if (has_rows(backup) && has_rows(layout.OwnerOf(partition))) --status.unprotected_partitions;
  }
  if (missing > 0)
    status.problems.push_back("no shard that answers has the rows of " +
                              Plural(missing, "partition"));
  ExplainTooFew(status.shards, status.problems);
}

}  // namespace

std::string ToString(ShardState state) {
  switch (state) {
    case ShardState::kReady:
      return "ready";
    case ShardState::kBlank:
      return "blank";
    case ShardState::kForming:
      return "forming";
    case ShardState::kRestoring:
      return "restoring";
    case ShardState::kLost:
      return "lost";
    case ShardState::kUnreachable:
      return "unreachable";
    case ShardState::kForeign:
      return "foreign";
  }
  return "unknown";
}

absl::StatusOr<ClusterStatus> GetClusterStatus(const std::vector<std::string>& addresses,
                                               absl::Duration timeout,
                                               const Credentials& credentials) {
  EMBANK_ASSIGN_OR_RETURN(const wire::SharedSecurity security, wire::Resolve(credentials));
  const wire::SharedNetwork network = wire::MakeNetwork(security);
  EMBANK_ASSIGN_OR_RETURN(const internal::Endpoints listed,
                          internal::MakeEndpoints(addresses, network));
  std::vector<Answer> answers;
  Ask(listed, timeout, answers);
  if (std::none_of(answers.begin(), answers.end(),
                   [](const Answer& one) { return one.report.ok(); })) {
    for (const Answer& answer : answers) {
      if (absl::IsUnauthenticated(answer.report.status())) return answer.report.status();
    }
  }

  ClusterStatus status;
  std::optional<Layout> layout = LatestLayout(answers);
  // A member may know of a later layout, and so of other members.
  for (internal::Endpoints more; layout && !(more = Unasked(*layout, answers, network)).empty();) {
    Ask(more, timeout, answers);
    layout = LatestLayout(answers);
  }
  if (layout) {
    AddMembers(*layout, answers, status);
    AddProtection(*layout, answers, status);
  } else if (answers[0].report.ok() && answers[0].report->protection) {
    status.replicas = 2;
    if (const std::string& problem = answers[0].report->protection->store_problem; !problem.empty())
      status.problems.push_back(problem);
  }
  const std::vector<std::string> missing = MissingFrom(layout.value_or(Layout()), answers);
  for (const Answer& answer : answers) {
    if (answer.shown) continue;
    status.shards.emplace_back(Judge(answer, nullptr)).missing =
        std::ranges::count(missing, answer.address) > 0;
  }
  return status;
}

}  // namespace embank
