#include "client/routing/join.h"

#include <algorithm>
#include <memory>
#include <optional>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "client/routing/control_call.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/threads/deadline.h"
#include "common/threads/retry.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

constexpr Pauses kWhileShardsStart = {absl::Milliseconds(5), absl::Milliseconds(200)};

// The layout of the cluster that the probed shards are in, or null if none is in one. After a
// restore, shards may be in several of its generations; it is then the latest.
absl::StatusOr<const Layout*> FindLayout(const Endpoints& listed, const Reports& reports) {
  std::optional<size_t> first;
  for (size_t i = 0; i < reports.size(); ++i) {
    if (!reports[i].ok() && !IsTransient(reports[i].status())) return reports[i].status();
    if (!reports[i].ok() || !reports[i]->layout) continue;
    if (!first) first = i;
    if (!reports[i]->layout->IsRelatedTo(*reports[*first]->layout)) {
      return absl::FailedPreconditionError(
          absl::StrCat("shards ", listed[*first]->address(), " and ", listed[i]->address(),
                       " are in different clusters; list the shards of one"));
    }
    if (reports[i]->layout->Follows(*reports[*first]->layout)) first = i;
  }
  if (first) return &*reports[*first]->layout;
  // A new, empty cluster on shards that were removed, or lost their rows, would pass for the old.
  const Layout* last = nullptr;
  for (const auto& report : reports) {
    if (!report.ok() || !report->last_layout) continue;
    if (last == nullptr || report->last_layout->Follows(*last)) last = &*report->last_layout;
  }
  return last;
}

Endpoints EndpointsOfMembers(const Layout& layout, const Endpoints& listed,
                             const Reports& reports) {
  Endpoints endpoints(layout.members.size());
  for (size_t i = 0; i < listed.size(); ++i) {
    if (!reports[i].ok()) continue;
    if (const auto member = layout.IndexOf(reports[i]->instance)) endpoints[*member] = listed[i];
  }
  for (size_t i = 0; i < endpoints.size(); ++i) {
    if (!endpoints[i])
      endpoints[i] =
          std::make_shared<wire::Endpoint>(layout.members[i].address, listed[0]->network());
  }
  return endpoints;
}

// Blank shards with the --name of a cluster report its layout. If it runs on other shards, they
// were probably meant for a new one, and their job must not get its tables.
absl::Status CheckAreNotStrangers(const Cluster& cluster, const Reports& reports,
                                  absl::Duration timeout) {
  const auto is_listed = [&](const std::string& address) {
    for (size_t i = 0; i < reports.size(); ++i) {
      if (cluster.listed[i]->address() == address ||
          (reports[i].ok() && reports[i]->advertised_address == address))
        return true;
    }
    return false;
  };
  const auto has_rows = [](const auto& report) { return report.ok() && report->layout; };
  const auto has_copies = [](const auto& report) { return report.ok() && report->protection; };
  if (std::ranges::none_of(reports, has_copies) || std::ranges::any_of(reports, has_rows) ||
      std::ranges::any_of(cluster.layout.members, is_listed, &Member::address))
    return absl::OkStatus();
  const Reports members = Probe(cluster.endpoints, timeout);
  const auto live = std::ranges::find_if(members, has_rows);
  if (live == members.end() || !(*live)->protection ||
      std::ranges::any_of((*live)->protection->missing, is_listed))
    return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the cluster ", Quote((*live)->protection->name), " runs on ",
      absl::StrJoin(cluster.addresses(), ","),
      ", and on none of the shards given; connect to one of those, or start these with another "
      "--name"));
}

uint32_t ClockLead(const Reports& reports) {
  const uint32_t own = WallSeconds();
  uint32_t latest = own;
  for (const auto& report : reports) latest = std::max(latest, report.ok() ? report->time : 0);
  return latest - own;
}

// Why the shards cannot form a cluster yet, if anything.
absl::Status NotReadyToForm(const Endpoints& listed, const Reports& reports) {
  for (size_t i = 0; i < reports.size(); ++i) {
    if (!reports[i].ok()) return reports[i].status();
    if (!reports[i]->failure.empty()) return FailureOf(*listed[i], *reports[i]);
    if (reports[i]->claimed) {
      return absl::DeadlineExceededError(
          absl::StrCat("shard ", listed[i]->address(),
                       reports[i]->checkpoint != 0
                           ? " is still loading its checkpoint, or waiting for the other shards"
                           : " is still joining a cluster"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> AgreeOnPartitions(const Endpoints& listed, const Reports& reports) {
  std::optional<size_t> first;
  for (size_t i = 0; i < reports.size(); ++i) {
    if (reports[i]->wanted_partitions == 0) continue;
    if (!first) first = i;
    if (reports[i]->wanted_partitions != reports[*first]->wanted_partitions) {
      return absl::FailedPreconditionError(
          absl::StrCat("shard ", listed[*first]->address(), " was started with --partitions ",
                       reports[*first]->wanted_partitions, " and shard ", listed[i]->address(),
                       " with ", reports[i]->wanted_partitions, "; they must agree"));
    }
  }
  return first ? reports[*first]->wanted_partitions : kDefaultPartitions;
}

// Every report is of a blank shard.
absl::Status Form(const Endpoints& listed, const Reports& reports, absl::Duration timeout) {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<Member> members, MembersOf(listed, reports));
  size_t lowest = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    if (reports[i]->checkpoint != reports[0]->checkpoint) {
      return absl::FailedPreconditionError(
          absl::StrCat("shards ", listed[0]->address(), " and ", listed[i]->address(),
                       " were not started with the same --checkpoint"));
    }
    EMBANK_RETURN_IF_ERROR(CheckSameReplicas(*listed[0], *reports[0], *listed[i], *reports[i]));
    if (members[i].instance < members[lowest].instance) lowest = i;
  }
  EMBANK_ASSIGN_OR_RETURN(const uint32_t partitions, AgreeOnPartitions(listed, reports));

  v1::FormRequest request;
  for (const Member& member : members) *request.add_members() = wire::ToProto(member);
  request.set_partitions(partitions);
  request.set_wait_ms(ControlWaitMs(timeout));
  return RunControlCall(*listed[lowest], wire::kForm, wire::Encode(request), timeout).status;
}

}  // namespace

absl::StatusOr<Cluster> JoinCluster(const std::vector<std::string>& addresses,
                                    const wire::SharedNetwork& network, absl::Duration timeout,
                                    Reports* answers) {
  EMBANK_ASSIGN_OR_RETURN(const Endpoints listed, MakeEndpoints(addresses, network));
  Retry retry(kWhileShardsStart, timeout);
  // Brief at first, so that one frozen member does not hold up joining through the others.
  absl::Duration probe_timeout = std::min(timeout / 4, absl::Seconds(1));
  absl::Status obstacle;
  // A member that has restarted may be listed under another name.
  const Deadline rejoined = After(std::min(timeout / 2, absl::Seconds(3)));
  while (true) {
    const bool last_probe = retry.time_left() < probe_timeout;
    const Reports reports = Probe(listed, std::min(probe_timeout, retry.time_left()));
    EMBANK_ASSIGN_OR_RETURN(const Layout* layout, FindLayout(listed, reports));
    if (layout != nullptr) {
      Cluster cluster{*layout, EndpointsOfMembers(*layout, listed, reports), timeout, listed,
                      ClockLead(reports)};
      if (absl::Status known = CheckAreNotStrangers(cluster, reports, probe_timeout); !known.ok()) {
        if (Clock::now() < rejoined && retry.Pause()) continue;
        return known;
      }
      if (answers != nullptr) *answers = reports;
      return cluster;
    }

    absl::Status status = NotReadyToForm(listed, reports);
    if (absl::IsDeadlineExceeded(status)) probe_timeout *= 2;
    if (status.ok()) {
      status = Form(listed, reports, retry.time_left());
      // Loading a checkpoint may have taken longer than the timeout.
      if (status.ok()) retry.AllowAtLeast(probe_timeout);
      if (status.ok()) continue;
    }
    if (absl::IsPermissionDenied(status))
      return About("the shards have not formed a cluster yet", status);
    if (!absl::IsAborted(status) && !IsTransient(status)) return status;
    // A probe that the deadline cut short says less than the one before it.
    if (obstacle.ok() || !last_probe || !absl::IsDeadlineExceeded(status)) obstacle = status;
    if (!retry.Pause()) return obstacle;
  }
}

}  // namespace embank::internal
