#include "server/groups/rounds.h"

#include <algorithm>
#include <optional>
#include <vector>

#include <absl/strings/str_cat.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/threads/parallel.h"

namespace embank {
namespace {

absl::Status RankWasTaken(const GroupRank& rank) {
  return absl::InvalidArgumentError(
      absl::StrCat("another client has joined group ", Quote(rank.group), " as rank ", rank.rank));
}

absl::Status WhoIsMissing(const WaitingPart& waiting) {
  const GroupRank& from = waiting.part.from;
  std::vector<bool> is_missing(from.world_size);
  for (const Contribution& one : waiting.contributions) {
    if (!one.open.empty()) one.round->FlagMissingRanks(one.open, is_missing);
  }
  std::vector<uint32_t> ranks;
  for (uint32_t rank = 0; rank < from.world_size; ++rank) {
    if (is_missing[rank]) ranks.push_back(rank);
  }
  const std::string list = ListSome(ranks.size(), [&](size_t i) { return absl::StrCat(ranks[i]); });
  const std::string problem =
      absl::StrCat(" of group ", Quote(from.group), " sent no gradients in time");
  if (ranks.size() > kMostListed)
    return absl::DeadlineExceededError(absl::StrCat(ranks.size(), " ranks", problem, ": ", list));
  return absl::DeadlineExceededError(
      absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ", list, problem));
}

// What it costs to apply, for deciding on more cores.
size_t RowBytesOf(const CompleteRound& round) {
  size_t rows = 0;
  for (const auto& source : round.sources) rows += source.contribution->item->gradients.ids.size();
  return rows * round.sources[0].contribution->item->table->format().weight_bytes;
}

}  // namespace

Rounds::~Rounds() {
  MutexLock lock(mutex_);
  stopping_ = true;
  wake_timer_.NotifyAll();
  std::thread timer = std::move(timer_);
  lock.Unlock();
  if (timer.joinable()) timer.join();
}

void Rounds::Add(GroupPart part, GroupCall call, Gate::Pass pass) {
  std::list<Commit> own = {{.writer = part.from.writer()}};
  const auto commit = own.begin();
  {
    Answers answers;
    MutexLock lock(mutex_);
    WaitingPart& waiting = waiting_.Hold(std::move(part), std::move(call));
    const absl::Status status = CatchExhaustion("it", [&] {
      mutex_.AssumeHeld();
      return Admit(waiting, *commit, answers);
    });
    if (!status.ok()) waiting_.FailWithItsRounds(waiting, status, answers);
    if (commit->rounds.empty()) return;
    commit->number = ++commit_count_;
    commits_.splice(commits_.end(), own);
  }
  Apply(commit, std::move(pass));
}

absl::Status Rounds::Admit(WaitingPart& waiting, Commit& commit, Answers& answers) {
  const GroupPart& part = waiting.part;
  if (waiting.calls.back().has_ended()) return absl::CancelledError();
  JoinIds& join_ids = join_ids_[{commit.writer, part.from.rank}];
  if (part.from.join_id == join_ids.revoked) return RankWasTaken(part.from);
  EMBANK_RETURN_IF_ERROR(Open(waiting));
  join_ids.current = part.from.join_id;
  join_ids.last_used = Clock::now();
  if (waiting.contributions.empty()) {
    waiting_.Decide(waiting, absl::OkStatus(), answers);
    return absl::OkStatus();
  }

  if (!timer_.joinable()) timer_ = std::thread([this] { ExpireUntilStopped(); });
  if (part.deadline < next_expiry_) wake_timer_.NotifyAll();
  EMBANK_RETURN_IF_ERROR(waiting_.Link(waiting));
  ReplaceEarlierParts(waiting, answers);
  if (waiting_.bytes() > most_waiting_bytes_ && !waiting.IsCommitting()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the gradients that wait for other ranks would take over ",
                     FormatBytes(static_cast<double>(most_waiting_bytes_)),
                     "; use smaller batches or more shards, or set --memory-limit above that"));
  }

  for (const Contribution& one : waiting.contributions) {
    std::optional<CompleteRound> found = one.round->FindComplete(one);
    if (!found) continue;
    std::list<CompleteRound> complete;
    one.round->BeginCommit(complete.emplace_back(*std::move(found)));
    // Nothing below throws, so a round that counts as committing is in the commit.
    for (const CompleteRound::Source& source : complete.back().sources)
      ++source.contribution->waiting->readers;
    commit.rounds.splice(commit.rounds.end(), complete);
  }
  return absl::OkStatus();
}

absl::Status Rounds::Open(WaitingPart& waiting) {
  const GroupPart& part = waiting.part;
  const uint64_t writer = part.from.writer();
  waiting.contributions.reserve(part.items.size());
  for (const GroupPart::Item& item : part.items) {
    const Marks& marks = item.table->marks();
    const WriteId id{writer, item.round, part.group_begun()};
    PartitionSet applied = part.partitions & marks.Seen(id);
    EMBANK_RETURN_IF_ERROR(AboutTable(item.table->spec().name, marks.CheckRemembers(id)));
    if (const Round* round = waiting_.FindRound({writer, item.table.get(), item.round})) {
      const PartitionSet committing = round->Committing(part.partitions, nullptr);
      if (!committing.empty() &&
          !round->Committing(committing, &part.from.join_id).Includes(committing))
        return RankWasTaken(part.from);
      applied -= committing;
    }
    if (!applied.empty() && !marks.Seen({part.from.join_id, item.round}).Includes(applied))
      return RankWasTaken(part.from);
    if (PartitionSet open = part.partitions - applied; !open.empty())
      waiting.contributions.push_back({&waiting, &part, &item, std::move(open)});
  }
  return absl::OkStatus();
}

// An earlier part of the same rank goes if the latest has all that it still waits for.
void Rounds::ReplaceEarlierParts(WaitingPart& latest, Answers& answers) {
  const GroupRank& from = latest.part.from;
  absl::flat_hash_map<WaitingPart*, size_t> covered;
  for (const Contribution& one : latest.contributions) {
    for (const Contribution* other : one.round->by_rank().at(from.rank)) {
      if (other != &one)
        covered[other->waiting] += !other->open.empty() && one.open.Includes(other->open) ? 1 : 0;
    }
  }
  for (const auto& [earlier, count] : covered) {
    if (earlier->part.from.join_id != from.join_id) {
      waiting_.Decide(*earlier, RankWasTaken(from), answers);
    } else if (count == earlier->unfinished && earlier->readers == 0) {
      waiting_.Replace(*earlier, latest, answers);
    }
  }
}

void Rounds::Apply(std::list<Commit>::iterator commit, Gate::Pass pass) {
  Write write{std::move(pass)};
  Write::Done done;
  const absl::Status combined = CatchExhaustion("it", [&] {
    done = [this, commit](const auto& effects) { EndCommit(commit, effects.status()); };
    std::vector<const CompleteRound*> rounds;
    for (const CompleteRound& round : commit->rounds)
      write.row_bytes += RowBytesOf(*rounds.emplace_back(&round));
    write.changes.resize(rounds.size());
    return ParallelTry(rounds.size(), write.row_bytes, [&](size_t i) {
      absl::StatusOr<std::unique_ptr<Change>> change = rounds[i]->Combine();
      if (change.ok()) write.changes[i] = std::move(*change);
      return AboutTable(rounds[i]->sources[0].contribution->item->table->spec().name,
                        change.status());
    });
  });
  if (combined.ok()) return committer_.Commit(std::move(write), std::move(done));
  write = {};
  EndCommit(commit, combined);
}

void Rounds::EndCommit(std::list<Commit>::iterator commit, const absl::Status& status) {
  std::list<Commit> ended;
  Answers answers;
  MutexLock lock(mutex_);
  for (const CompleteRound& round : commit->rounds) waiting_.EndCommit(round, status, answers);
  ended.splice(ended.end(), commits_, commit);
  commit_ended_.NotifyAll();
}

void Rounds::Join(const GroupRank& rank) {
  const uint64_t writer = rank.writer();
  Answers answers;
  MutexLock lock(mutex_);
  JoinIds& join_ids = join_ids_[{writer, rank.rank}];
  if (rank.join_id != join_ids.current && rank.join_id != join_ids.revoked) {
    join_ids = {rank.join_id, join_ids.current, Clock::now()};
    const auto is_its = [&](const WaitingPart& waiting) {
      return waiting.part.from.rank == rank.rank && waiting.part.from.group == rank.group;
    };
    if (join_ids.revoked != 0) waiting_.DecideIf(is_its, RankWasTaken(rank), answers);
  }
  const auto is_earlier = [writer, last = commit_count_](const Commit& commit) {
    return commit.writer == writer && commit.number <= last;
  };
  while (std::any_of(commits_.begin(), commits_.end(), is_earlier)) commit_ended_.Wait(mutex_);
}

void Rounds::Drop(const void* call) {
  Answers answers;
  MutexLock lock(mutex_);
  waiting_.Drop(call, answers);
}

void Rounds::Cancel(uint32_t partition) {
  const auto waits_for_it = [&](const WaitingPart& waiting) {
    return std::ranges::any_of(waiting.contributions,
                               [&](const Contribution& one) { return one.open.Has(partition); });
  };
  Answers answers;
  MutexLock lock(mutex_);
  waiting_.DecideIf(
      waits_for_it,
      absl::FailedPreconditionError(absl::StrCat("partition ", partition, " is moving")), answers);
}

void Rounds::CancelAll(const absl::Status& status) {
  Answers answers;
  MutexLock lock(mutex_);
  waiting_.DecideIf([](const WaitingPart& /*waiting*/) { return true; }, status, answers);
}

void Rounds::CancelForTables(absl::FunctionRef<absl::Status(const StoredTable&)> verdict) {
  const auto judge = [&](const WaitingPart& waiting) {
    for (const GroupPart::Item& item : waiting.part.items)
      EMBANK_RETURN_IF_ERROR(verdict(*item.table));
    return absl::OkStatus();
  };
  Answers answers;
  MutexLock lock(mutex_);
  waiting_.FailEach(judge, answers);
}

void Rounds::ForgetIdleRanks() {
  const Deadline long_ago = Clock::now() - std::chrono::seconds(kIdleGroupSeconds);
  MutexLock lock(mutex_);
  absl::erase_if(join_ids_, [&](const auto& entry) { return entry.second.last_used < long_ago; });
}

int64_t Rounds::waiting_bytes() const {
  MutexLock lock(mutex_);
  return waiting_.bytes();
}

// A whole round expires together, or the ranks that expire later would name those before them.
void Rounds::ExpireUntilStopped() {
  while (true) {
    Answers answers;
    MutexLock lock(mutex_);
    if (stopping_) return;
    WaitingPart* const first = waiting_.next_to_expire();
    next_expiry_ = first == nullptr ? After(kLongestWait) : first->part.deadline;
    if (first == nullptr || Clock::now() < next_expiry_) {
      wake_timer_.WaitUntil(mutex_, next_expiry_);
    } else if (first->IsCommitting()) {
      waiting_.StopExpiry(*first);
    } else {
      waiting_.FailWithItsRounds(
          *first, CatchExhaustion("it", [&] { return WhoIsMissing(*first); }), answers);
    }
  }
}

}  // namespace embank
