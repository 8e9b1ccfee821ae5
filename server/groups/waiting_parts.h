// The parts that wait on a shard for other ranks, and the rounds that they are in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "server/groups/group_part.h"
#include "server/groups/round.h"

namespace embank {

struct WaitingPart {
  GroupPart part;
  std::list<GroupCall> calls = {};  // The last brought the part. It repeated those before it.
  std::vector<Contribution> contributions = {};  // For the items that had open partitions.
  size_t unfinished = 0;                         // The contributions that still have some.
  size_t readers = 0;  // The commits that read its gradients. It is not answered before they end.
  std::optional<absl::Status> verdict = {};  // Once it has one, it is in no round.
  std::list<WaitingPart>::iterator self = {};
  std::optional<std::multimap<Deadline, WaitingPart*>::iterator> expiry = {};

  // Whether all that it waits for is being committed, so that only the commits can answer it.
  bool IsCommitting() const;
};

// Sends its answers when it is destroyed. Declare it before a lock, so that this comes after.
class Answers {
 public:
  Answers() = default;
  Answers(const Answers&) = delete;
  Answers& operator=(const Answers&) = delete;
  ~Answers();

 private:
  friend class WaitingParts;

  std::list<WaitingPart> parts_;
  std::list<GroupCall> cancelled_;
};

// Each operation costs as much as the parts that it touches, however many others wait. Those that
// take Answers do not throw, except for Link. Not thread-safe.
class WaitingParts {
 public:
  // Of all parts that have not been handed to Answers.
  int64_t bytes() const { return bytes_; }

  // The part that expires first, or null.
  WaitingPart* next_to_expire() const {
    return by_deadline_.empty() ? nullptr : by_deadline_.begin()->second;
  }

  Round* FindRound(const Round::Key& key);

  // Holds a part that is in no round yet. If this throws, the call will not be answered.
  WaitingPart& Hold(GroupPart part, GroupCall call);

  // Puts the part's contributions into their rounds. After a failure they may be in some.
  absl::Status Link(WaitingPart& waiting);

  // Frees `earlier`, which nothing reads. Its calls get the answer of `repeat`.
  void Replace(WaitingPart& earlier, WaitingPart& repeat, Answers& answers);

  // Forgets a call whose caller has gone, if it is here.
  void Drop(const void* call, Answers& answers);

  // Takes the part out of its rounds, and answers it as soon as nothing reads it. The first verdict
  // counts.
  void Decide(WaitingPart& waiting, const absl::Status& verdict, Answers& answers);
  void DecideIf(absl::FunctionRef<bool(const WaitingPart&)> which, const absl::Status& verdict,
                Answers& answers);
  // Decides each part for which `judge` gives an error.
  void FailEach(absl::FunctionRef<absl::Status(const WaitingPart&)> judge, Answers& answers);

  void StopExpiry(WaitingPart& waiting);
  // Fails `waiting`, and all that share a round with it and are not committing.
  void FailWithItsRounds(WaitingPart& waiting, const absl::Status& failure, Answers& answers);

  // The commit of `complete` has ended with `status`.
  void EndCommit(const CompleteRound& complete, const absl::Status& status, Answers& answers);

 private:
  void AnswerIfDue(WaitingPart& waiting, Answers& answers);
  void DecideIn(Round& round, absl::FunctionRef<bool(Contribution&)> which,
                const absl::Status& verdict, Answers& answers);

  std::list<WaitingPart> parts_;
  absl::node_hash_map<Round::Key, Round> rounds_;
  absl::flat_hash_map<const void*, WaitingPart*> by_call_;
  std::multimap<Deadline, WaitingPart*> by_deadline_;
  int64_t bytes_ = 0;
};

}  // namespace embank
