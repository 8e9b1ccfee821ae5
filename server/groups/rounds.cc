#include "server/groups/rounds.h"

#include <algorithm>
#include <memory>
#include <set>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace {

bool InSameRound(const GroupPart::Item& a, const GroupPart::Item& b) {
  return a.table == b.table && a.round == b.round;
}

absl::Status RankWasTaken(const GroupRank& rank) {
  return absl::InvalidArgumentError(
      absl::StrCat("another client has joined group ", Quote(rank.group), " as rank ", rank.rank));
}

}  // namespace

bool Rounds::CommittingRound::Concerns(const GroupPart& part) const {
  return std::any_of(part.items.begin(), part.items.end(), [&](const GroupPart::Item& item) {
    return item.table.get() == table && item.round <= marks.round &&
           part.from.writer() == marks.group.id;
  });
}

Rounds::~Rounds() {
  MutexLock lock(mutex_);
  stopping_ = true;
  wake_timer_.NotifyAll();
  std::thread timer = std::move(timer_);
  lock.Unlock();
  if (timer.joinable()) timer.join();
}

void Rounds::Add(GroupPart part, Gate::Pass pass) {
  Write write{std::move(pass)};
  MutexLock lock(mutex_);
  const GroupPart* const added = Admit(std::move(part));
  if (added == nullptr) return;
  const uint64_t commit = ++commits_;
  const absl::Status status = CatchExhaustion("it", [&] {
    mutex_.AssumeHeld();
    return CollectRounds(*added, commit, write);
  });
  if (!status.ok()) FailRound(status, *added);
  Decide(absl::OkStatus(), [](const GroupPart& one) {
    return std::all_of(one.items.begin(), one.items.end(),
                       [](const GroupPart::Item& item) { return item.open.empty(); });
  });
  lock.Unlock();
  if (write.changes.empty()) return;
  committer_.Commit(std::move(write),
                    [this, commit](const auto& effects) { EndCommit(commit, effects.status()); });
}

GroupPart* Rounds::Admit(GroupPart part) {
  const auto refuse = [&] {
    part.answer(RankWasTaken(part.from));
    return nullptr;
  };
  JoinIds& join_ids = join_ids_[{part.from.group, part.from.rank}];
  if (part.from.join_id == join_ids.revoked) return refuse();
  const uint64_t writer = part.from.writer();
  for (GroupPart::Item& item : part.items) {
    item.join_id = part.from.join_id;
    for (uint32_t partition : part.partitions) {
      if (!IsMarked(item, writer, partition)) {
        item.open.push_back(partition);
      } else if (!IsMarked(item, item.join_id, partition)) {
        return refuse();
      }
    }
  }
  join_ids.current = part.from.join_id;
  if (!timer_.joinable()) timer_ = std::thread([this] { ExpireUntilStopped(); });
  if (part.deadline < next_expiry_) wake_timer_.NotifyAll();

  waiting_.push_back({std::move(part)});
  GroupPart* const added = &waiting_.back().part;
  const bool has_ended = added->has_ended();
  Decide(absl::CancelledError(),
         [&](const GroupPart& one) { return &one == added ? has_ended : one.has_ended(); });
  return has_ended ? nullptr : added;
}

bool Rounds::IsMarked(const GroupPart::Item& item, uint64_t writer, uint32_t partition) const {
  for (const CommittingRound& round : committing_) {
    if (round.table == item.table.get() && round.marks.round >= item.round &&
        round.marks.Has(writer, partition))
      return true;
  }
  return item.table->stripes().LastSequence(writer, partition) >= item.round;
}

absl::StatusOr<Round> Rounds::Gather(const GroupRank& from, const GroupPart::Item& item) {
  Round round(from.world_size);
  for (Call& call : waiting_) {
    const GroupRank& rank = call.part.from;
    if (rank.group != from.group) continue;
    for (GroupPart::Item& other : call.part.items) {
      if (!InSameRound(item, other)) continue;
      if (rank.world_size != from.world_size || rank.mean != from.mean || other.lr != item.lr) {
        return absl::InvalidArgumentError(
            absl::StrCat("ranks ", rank.rank, " and ", from.rank, " of group ", Quote(from.group),
                         " differ in world_size, reduce or the learning rate"));
      }
      round.Add(rank.rank, other);
    }
  }
  return round;
}

absl::Status Rounds::CollectRounds(const GroupPart& part, uint64_t commit, Write& write) {
  write.changes.reserve(part.items.size());
  for (const GroupPart::Item& item : part.items) {
    EMBANK_ASSIGN_OR_RETURN(Round round, Gather(part.from, item));
    const std::vector<uint32_t> complete = round.Complete(item.open);
    if (complete.empty()) continue;
    absl::StatusOr<std::unique_ptr<RoundUpdate>> update = round.Combine(part.from, complete);
    EMBANK_RETURN_IF_ERROR(AboutTable(item.table->spec().name, update.status()));
    committing_.push_back({commit, item.table.get(), (*update)->marks()});
    // Nothing below throws, so a round that is listed as committing is in the write.
    write.row_bytes += (*update)->size() * item.table->spec().dim * sizeof(float);
    write.changes.push_back(*std::move(update));
    round.Close(complete);
  }
  return absl::OkStatus();
}

void Rounds::EndCommit(uint64_t commit, const absl::Status& status) {
  MutexLock lock(mutex_);
  for (const CommittingRound& round : committing_) {
    if (status.ok() || round.commit != commit) continue;
    Decide(status, [&](const GroupPart& part) { return round.Concerns(part); });
    for (Call& call : decided_) {
      if (round.Concerns(call.part)) call.status.Update(status);
    }
  }
  committing_.remove_if([&](const CommittingRound& round) { return round.commit == commit; });
  SendAnswers();
  commit_ended_.NotifyAll();
}

void Rounds::Decide(const absl::Status& status, absl::FunctionRef<bool(const GroupPart&)> which) {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto call = next++;
    if (!which(call->part)) continue;
    call->status = status;
    decided_.splice(decided_.end(), waiting_, call);
  }
  SendAnswers();
}

void Rounds::SendAnswers() {
  std::list<Call> due;  // All are answered before any is freed, which takes time.
  for (auto next = decided_.begin(); next != decided_.end();) {
    const auto call = next++;
    if (std::none_of(committing_.begin(), committing_.end(),
                     [&](const CommittingRound& round) { return round.Concerns(call->part); }))
      due.splice(due.end(), decided_, call);
  }
  for (const Call& call : due) call.part.answer(call.status);
}

void Rounds::FailRound(const absl::Status& status, const GroupPart& part) {
  Decide(status, [&](const GroupPart& other) {
    return &other == &part ||
           (other.from.group == part.from.group &&
            std::find_first_of(other.items.begin(), other.items.end(), part.items.begin(),
                               part.items.end(), InSameRound) != other.items.end());
  });
}

void Rounds::Join(const GroupRank& rank) {
  MutexLock lock(mutex_);
  JoinIds& join_ids = join_ids_[{rank.group, rank.rank}];
  if (rank.join_id != join_ids.current && rank.join_id != join_ids.revoked) {
    join_ids = {rank.join_id, join_ids.current};
    Decide(RankWasTaken(rank), [&](const GroupPart& part) {
      return part.from.group == rank.group && part.from.rank == rank.rank;
    });
  }
  const auto is_earlier = [writer = rank.writer(), last = commits_](const CommittingRound& round) {
    return round.marks.group.id == writer && round.commit <= last;
  };
  while (std::any_of(committing_.begin(), committing_.end(), is_earlier))
    commit_ended_.Wait(mutex_);
}

void Rounds::DropEnded() {
  MutexLock lock(mutex_);
  Decide(absl::CancelledError(), [](const GroupPart& part) { return part.has_ended(); });
}

void Rounds::Cancel(uint32_t partition) {
  const auto waits_for_it = [&](const GroupPart::Item& item) {
    return std::binary_search(item.open.begin(), item.open.end(), partition);
  };
  MutexLock lock(mutex_);
  Decide(absl::FailedPreconditionError(absl::StrCat("partition ", partition, " is moving")),
         [&](const GroupPart& part) {
           return std::any_of(part.items.begin(), part.items.end(), waits_for_it);
         });
}

void Rounds::CancelAll(const absl::Status& status) {
  MutexLock lock(mutex_);
  Decide(status, [](const GroupPart& /*part*/) { return true; });
}

absl::Status Rounds::WhoIsMissing(const GroupPart& part) {
  std::set<uint32_t> missing;
  for (const GroupPart::Item& item : part.items) {
    EMBANK_ASSIGN_OR_RETURN(const Round round, Gather(part.from, item));
    for (uint32_t rank : round.MissingRanks(item.open)) missing.insert(rank);
  }
  return absl::DeadlineExceededError(
      absl::StrCat(missing.size() == 1 ? "rank " : "ranks ", absl::StrJoin(missing, ", "),
                   " of group ", Quote(part.from.group), " sent no gradients in time"));
}

// A whole round expires together, or the ranks that expire later would name those before them.
void Rounds::ExpireUntilStopped() {
  MutexLock lock(mutex_);
  while (!stopping_) {
    const auto first = std::min_element(
        waiting_.begin(), waiting_.end(),
        [](const Call& a, const Call& b) { return a.part.deadline < b.part.deadline; });
    next_expiry_ = first == waiting_.end() ? After(kLongestWait) : first->part.deadline;
    if (Clock::now() < next_expiry_) {
      wake_timer_.WaitUntil(mutex_, next_expiry_);
      continue;
    }
    const absl::Status late = CatchExhaustion("it", [&] {
      mutex_.AssumeHeld();
      return WhoIsMissing(first->part);
    });
    FailRound(late, first->part);
  }
}

}  // namespace embank
