#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <absl/functional/function_ref.h>

#include "server/coordinator/control.h"
#include "server/coordinator/staging_leases.h"
#include "server/replication/reseating.h"
#include "server/replication/store_publisher.h"

namespace embank {

// The control operations of a cluster with two copies. They run one at a time, and no caller hears
// of a result before the store has it. Failover does not pass through here. Thread-safe.
class ReplicatedControl final : public Control {
 public:
  // `own` is this shard's role.
  ReplicatedControl(SharedNode& node, Peers& peers, Role& own);

  Outcome Form(const std::vector<Member>& members, uint32_t partitions, Deadline deadline);

  Outcome Reform(const Reformation& reformation, Deadline deadline) override;
  Outcome Stage(uint64_t generation, const Staging& staging, Deadline deadline) override;
  Outcome CreateTable(const TableEntry& table, IfExists if_exists, Deadline deadline) override;
  Outcome CancelCreate(uint64_t table_id, Deadline deadline) override;
  Outcome DropTable(uint64_t table_id, Deadline deadline) override;
  Outcome Commit(uint64_t generation, const Commitment& commitment, Deadline deadline) override;
  void Renew(const std::vector<uint64_t>& table_ids) override { leases_.Renew(table_ids); }
  Outcome Rebalance(uint64_t id, const Change& change, std::optional<uint64_t> asked_at,
                    Deadline deadline) override;
  bool IsInCharge() const override;

  // Drops the tables whose clients have fallen silent.
  void Repair();

 private:
  // A `generation` of 0 is any.
  Outcome Exclusively(uint64_t generation, Deadline deadline,
                      absl::FunctionRef<Outcome()> operation) ABSL_LOCKS_EXCLUDED(mutex_);
  // It does not begin while the store is down, so that no rows go long after its client has.
  Outcome Destructively(uint64_t generation, Deadline deadline,
                        absl::FunctionRef<Outcome()> operation);
  absl::StatusOr<std::vector<failover::Seat>> SeatsFor(const std::vector<Member>& members,
                                                       Deadline deadline);
  absl::Status CheckNothingIsGivenUp(const Reformation& reformation);
  Outcome BeginRestore(const Reformation& reformation, Deadline deadline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  SharedNode& node_;
  Peers& peers_;
  StagingLeases leases_;

  TimedMutex mutex_;  // It comes before every other lock, and guards the rest.
  Catalog catalog_;
  RecentResults results_;
  StorePublisher publisher_;
  TableDirectory tables_;
  Reseating reseating_;
};

}  // namespace embank
