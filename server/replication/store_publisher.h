#pragma once

#include <cstdint>
#include <vector>

#include "server/coordinator/publisher.h"
#include "server/replication/shared_node.h"
#include "server/roles/role.h"

namespace embank {

// Commits a coordinator's tables to the store, and then waits for the members to have them. One
// thread at a time calls it, except for Unfinished.
class StorePublisher final : public Publisher {
 public:
  // `catalog` is the coordinator's own. Its version only counts the changes to its tables.
  StorePublisher(SharedNode& node, Peers& peers, Role& own, Catalog& catalog)
      : node_(node), peers_(peers), own_(own), catalog_(catalog) {}

  // Makes the catalog the roster's, unless it is of the same term. Returns whether it did.
  bool TakeCharge(const failover::Roster& roster);

  // Whether the catalog has been committed. If not, call it again.
  bool Commit(Deadline deadline);

  std::vector<absl::StatusOr<Outcome>> Broadcast(const Catalog& catalog,
                                                 Deadline deadline) override;
  Outcome Deliver(const Catalog& catalog, Deadline deadline) override;

  // Each member's answer about the latest roster's tables.
  std::vector<absl::StatusOr<Outcome>> AskMembers(Deadline deadline);

  // Sets the obstacle for a change that has not been committed yet.
  void NoteWaitForStore();

 private:
  SharedNode& node_;
  Peers& peers_;
  Role& own_;
  Catalog& catalog_;
  uint64_t cluster_ = 0;
  uint64_t term_ = 0;
};

}  // namespace embank
