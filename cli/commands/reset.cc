// `embank reset`.
#include <iostream>
#include <memory>

#include <absl/strings/str_cat.h>
#include <embank/cluster_status.h>

#include "cli/commands/commands.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/catalog.h"
#include "server/replication/messages.h"

namespace embank::cli {
namespace {

constexpr absl::Duration kForTheStore = absl::Seconds(5);

absl::Status CheckNoMemberAnswers(const failover::Roster& roster, const ResetFlags& flags) {
  std::vector<std::string> addresses;
  addresses.reserve(roster.seats.size());
  for (const failover::Seat& seat : roster.seats) addresses.push_back(seat.address);
  EMBANK_ASSIGN_OR_RETURN(const ClusterStatus status,
                          GetClusterStatus(addresses, absl::Seconds(2), flags.credentials));
  for (const ShardStatus& shard : status.shards) {
    if (shard.state != ShardState::kReady && shard.state != ShardState::kRestoring) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("shard ", shard.address,
                     " is a member, and still answers; stop it, or restore a checkpoint"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> Reset(const ResetFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(const std::unique_ptr<CatalogStore> store, OpenStore(flags.store));
  const std::string subject = "etcd at " + store->address();
  const absl::StatusOr<CatalogStore::Answer> found = store->Call({}, kForTheStore);
  EMBANK_RETURN_IF_ERROR(About(subject, found.status()));
  if (!found->value) {
    std::cout << subject << " has no cluster " << Quote(flags.store.name) << '\n';
    return kDone;
  }
  EMBANK_ASSIGN_OR_RETURN(const failover::SharedRoster roster, ParseRoster(*found->value));
  EMBANK_RETURN_IF_ERROR(CheckNoMemberAnswers(*roster, flags));
  if (!flags.yes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "this would forget the cluster ", Quote(flags.store.name), " and its ",
        Plural(std::ssize(roster->contents->tables), "table"), " for good; add --yes"));
  }
  const absl::StatusOr<CatalogStore::Answer> erased = store->Call(
      {TagOf(roster->cluster, roster->version), CatalogStore::Action::kErase}, kForTheStore);
  EMBANK_RETURN_IF_ERROR(About(subject, erased.status()));
  if (!erased->matched)
    return absl::FailedPreconditionError("the cluster has just changed, so it is in use");
  std::cout << "forgot the cluster " << Quote(flags.store.name) << '\n';
  return kDone;
}

}  // namespace embank::cli
