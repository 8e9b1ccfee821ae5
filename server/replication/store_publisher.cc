#include "server/replication/store_publisher.h"

#include <algorithm>
#include <memory>
#include <string>

#include "common/base/text.h"
#include "server/coordinator/steps.h"
#include "server/replication/catalogs.h"

namespace embank {

bool StorePublisher::TakeCharge(const failover::Roster& roster) {
  if (roster.cluster == cluster_ && roster.term == term_) return false;
  catalog_ = CatalogOf(roster, node_.shard().instance());
  catalog_.version = roster.contents_stamp;
  cluster_ = roster.cluster;
  term_ = roster.term;
  return true;
}

// Within a term only this shard changes the tables, so it may write them whole. They wait for the
// joins, whose primaries are copying the tables as they were.
bool StorePublisher::Commit(Deadline deadline) {
  const auto is_own = [cluster = cluster_, term = term_](const failover::Roster& roster) {
    return roster.cluster == cluster && roster.term == term;
  };
  const auto is_committed = [is_own, stamp = catalog_.version](const failover::Roster& roster) {
    return is_own(roster) && roster.contents_stamp == stamp;
  };
  failover::SharedRoster roster = node_.roster();
  if (!roster || !is_own(*roster)) return false;
  if (is_committed(*roster)) return true;

  AddSalts(catalog_, *roster->contents);
  const auto edit = [is_own,
                     catalog = std::make_shared<const Catalog>(catalog_)](failover::Roster& next) {
    if (!is_own(next) || next.HasJoins()) return false;
    SetContents(next, *catalog);
    next.contents_stamp = catalog->version;
    return true;
  };
  const auto is_over = [=](const failover::Roster& now) {
    return !is_own(now) || is_committed(now);
  };
  node_.Change({edit, is_over}, StepDeadline(deadline));
  roster = node_.roster();
  if (roster && is_committed(*roster)) return true;
  NoteWaitForStore();
  return false;
}

void StorePublisher::NoteWaitForStore() {
  const std::string problem = node_.shard().copy_state().store_problem();
  const SharedNode::Access node(node_);
  if (!problem.empty()) return SetObstacle(absl::UnavailableError(problem));
  if (node->roster() && !node->watch().HearsMajority(BootTime()))
    return SetObstacle(absl::UnavailableError("the coordinator hears no majority of the shards"));
  SetObstacle(absl::OkStatus());
  if (node->roster() && std::ranges::any_of(node->roster()->partitions, &failover::Copies::change))
    NoteProgress();
}

std::vector<absl::StatusOr<Outcome>> StorePublisher::AskMembers(Deadline deadline) {
  deadline = StepDeadline(deadline);
  const failover::SharedRoster roster = node_.roster();
  if (!roster || !roster->SeatOf(node_.shard().instance()))
    return {absl::UnavailableError("the coordinator has left the cluster")};
  if (SharedNode::Access(node_)->HasLostAPartition(BootTime()))
    return {absl::DataLossError("both copies of some rows are lost; run `embank restore DIR`")};
  Catalog stub = CatalogOf(*roster, 0);  // The members only wait for its version.
  stub.version = roster->contents_version;
  stub.tables.clear();
  std::vector<Member> others = stub.layout.members;
  const auto self = others.begin() + *stub.layout.IndexOf(node_.shard().instance());
  const std::string own_name = "shard " + self->address;
  others.erase(self);

  std::vector<absl::StatusOr<Outcome>> outcomes = peers_.Sync(others, stub, Until(deadline));
  // Another shard in a member's place means only that a failover is due.
  for (absl::StatusOr<Outcome>& outcome : outcomes) {
    if (absl::IsDataLoss(outcome.status()) || absl::IsFailedPrecondition(outcome.status()))
      outcome =
          absl::UnavailableError("a shard has restarted, and the cluster has yet to fail over");
  }
  const absl::StatusOr<Outcome> own =
      own_.Sync(stub, Combine(outcomes).status.ok() ? deadline : Clock::now());
  outcomes.push_back(own.ok() ? own : About(own_name, own.status()));
  absl::Status obstacle;
  for (const absl::StatusOr<Outcome>& outcome : outcomes) {
    if (IsTransient(outcome.status())) obstacle.Update(outcome.status());
  }
  SetObstacle(obstacle);
  return outcomes;
}

std::vector<absl::StatusOr<Outcome>> StorePublisher::Broadcast(const Catalog& /*catalog*/,
                                                               Deadline deadline) {
  if (Commit(deadline)) return AskMembers(deadline);
  return {absl::UnavailableError("the catalog has not been committed yet")};
}

Outcome StorePublisher::Deliver(const Catalog& catalog, Deadline deadline) {
  const auto is_missing = [](const absl::StatusOr<Outcome>& one) {
    return IsTransient(one.status());
  };
  return std::ranges::any_of(Broadcast(catalog, deadline), is_missing) ? Unfinished()
                                                                       : Outcome::Done();
}

}  // namespace embank
