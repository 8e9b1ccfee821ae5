// The steps of synchronous groups, on one shard.
#pragma once

#include <cstdint>
#include <list>
#include <thread>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "common/threads/mutex.h"
#include "server/groups/group_part.h"
#include "server/groups/waiting_parts.h"
#include "server/storage/gate.h"
#include "server/writes/committer.h"

namespace embank {

// A partition applies a table's round once every rank has brought a part for it, with their
// gradients combined in the order of the ranks. Until then the parts wait, on no thread.
// Thread-safe: the lock covers only the bookkeeping, and never the gradients.
//
// A complete round goes to the committer, which may apply it later. Meanwhile no part of that round
// is answered: the update still reads their gradients, and a repeat must not hear that the round is
// done before it is.
class Rounds {
 public:
  // Every round that `committer` holds back must finish before this is destroyed.
  Rounds(Committer& committer, int64_t most_waiting_bytes)
      : committer_(committer), most_waiting_bytes_(most_waiting_bytes) {}
  ~Rounds();

  // `pass` is the one under which the part was checked. If this throws, the call will not be
  // answered.
  void Add(GroupPart part, GroupCall call, Gate::Pass pass);

  // Shuts out the parts that this rank has sent under another join ID. It waits for the group's
  // rounds that are being committed, so that afterwards the tables say where the group has got to.
  void Join(const GroupRank& rank);

  // These answer waiting parts with an error.
  void Drop(const void* call);      // The one with this key, whose caller has gone.
  void Cancel(uint32_t partition);  // Those that wait for it, because it is moving.
  void CancelAll(const absl::Status& status);
  // Those with a table for which `verdict` gives an error, which they get.
  void CancelForTables(absl::FunctionRef<absl::Status(const StoredTable&)> verdict);

  // Forgets the join IDs of ranks that have sent nothing for kIdleGroupSeconds.
  void ForgetIdleRanks();

  int64_t waiting_bytes() const;

 private:
  struct JoinIds {
    uint64_t current = 0;
    uint64_t revoked = 0;
    Deadline last_used = {};
  };

  // The rounds that one part has completed. They make one write.
  struct Commit {
    uint64_t number = 0;
    uint64_t writer = 0;
    std::list<CompleteRound> rounds = {};
  };

  // Lets the part wait, and puts the rounds that it completes into `commit`.
  absl::Status Admit(WaitingPart& waiting, Commit& commit, Answers& answers)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Finds the partitions that each item still has to wait for.
  absl::Status Open(WaitingPart& waiting) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReplaceEarlierParts(WaitingPart& latest, Answers& answers)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Apply(std::list<Commit>::iterator commit, Gate::Pass pass) ABSL_LOCKS_EXCLUDED(mutex_);
  void EndCommit(std::list<Commit>::iterator commit, const absl::Status& status)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void ExpireUntilStopped();

  Committer& committer_;
  const int64_t most_waiting_bytes_;

  mutable Mutex mutex_;
  WaitingParts waiting_ ABSL_GUARDED_BY(mutex_);
  std::list<Commit> commits_ ABSL_GUARDED_BY(mutex_);
  uint64_t commit_count_ ABSL_GUARDED_BY(mutex_) = 0;
  CondVar commit_ended_;
  // By the group's writer and the rank.
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, JoinIds> join_ids_ ABSL_GUARDED_BY(mutex_);
  Deadline next_expiry_ ABSL_GUARDED_BY(mutex_) = Deadline::max();
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar wake_timer_;
  std::thread timer_ ABSL_GUARDED_BY(mutex_);  // Started with the first part.
};

}  // namespace embank
