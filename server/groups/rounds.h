// The steps of synchronous groups, on one shard.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include <absl/base/thread_annotations.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/groups/group_part.h"
#include "server/groups/round.h"
#include "server/storage/gate.h"
#include "server/writes/committer.h"

namespace embank {

// A partition applies a table's round once every rank has brought a part for it, with their
// gradients combined in the order of the ranks. Until then the parts wait, on no thread.
// Thread-safe.
//
// A complete round goes to the committer, which may apply it later. Meanwhile no part of that round
// is answered: the update still reads their gradients, and a repeat must not hear that the round is
// done before it is.
class Rounds {
 public:
  // Every round that `committer` holds back must finish before this is destroyed.
  explicit Rounds(Committer& committer) : committer_(committer) {}
  ~Rounds();

  // `pass` is the one under which the part was checked. If this throws, the part will not be
  // answered.
  void Add(GroupPart part, Gate::Pass pass);

  // Shuts out the parts that this rank has sent under another join ID. It waits for the group's
  // rounds that are being committed, so that afterwards the tables say where the group has got to.
  void Join(const GroupRank& rank);

  // These answer waiting parts with an error.
  void DropEnded();                 // Those whose calls have ended.
  void Cancel(uint32_t partition);  // Those that wait for it, because it is moving.
  void CancelAll(const absl::Status& status);

 private:
  struct JoinIds {
    uint64_t current = 0;
    uint64_t revoked = 0;
  };

  struct Call {
    GroupPart part;
    absl::Status status = {};  // Its answer, once that is decided.
  };

  // A table's round that is with the committer.
  struct CommittingRound {
    uint64_t commit;  // The rounds of one write share a number.
    const StoredTable* table;
    RoundMarks marks;

    bool Concerns(const GroupPart& part) const;
  };

  // Lets the part wait, or answers it and returns null.
  GroupPart* Admit(GroupPart part) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether the partition has the writer's mark for the item's round, or is about to.
  bool IsMarked(const GroupPart::Item& item, uint64_t writer, uint32_t partition) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Round> Gather(const GroupRank& from, const GroupPart::Item& item)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Adds to `write` the rounds that `part` has completed, up to the first that fails.
  absl::Status CollectRounds(const GroupPart& part, uint64_t commit, Write& write)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndCommit(uint64_t commit, const absl::Status& status) ABSL_LOCKS_EXCLUDED(mutex_);

  // Decides the answer of some waiting parts, and sends it as soon as no commit concerns them.
  void Decide(const absl::Status& status, absl::FunctionRef<bool(const GroupPart&)> which)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendAnswers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Fails `part`, and all that share a round with it.
  void FailRound(const absl::Status& status, const GroupPart& part)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status WhoIsMissing(const GroupPart& part) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExpireUntilStopped();

  Committer& committer_;

  Mutex mutex_;
  std::list<Call> waiting_ ABSL_GUARDED_BY(mutex_);  // For other ranks.
  std::list<Call> decided_ ABSL_GUARDED_BY(mutex_);  // These wait only for a commit.
  std::list<CommittingRound> committing_ ABSL_GUARDED_BY(mutex_);
  uint64_t commits_ ABSL_GUARDED_BY(mutex_) = 0;
  CondVar commit_ended_;
  // By group and rank.
  std::map<std::pair<std::string, uint32_t>, JoinIds> join_ids_ ABSL_GUARDED_BY(mutex_);

  Deadline next_expiry_ ABSL_GUARDED_BY(mutex_) = Deadline::max();
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar wake_timer_;
  std::thread timer_ ABSL_GUARDED_BY(mutex_);  // Started with the first part.
};

}  // namespace embank
