#include "server/groups/rounds.h"

#include <algorithm>
#include <iterator>
#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/base/buffer.h"
#include "common/base/exhaustion.h"
#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/rows/merged_rows.h"

namespace embank {
namespace {

using Item = GroupPart::Item;
using Partitions = std::vector<uint32_t>;

bool InSameRound(const Item& a, const Item& b) { return a.table == b.table && a.round == b.round; }

Partitions Without(const Partitions& all, const Partitions& some) {
  Partitions rest;
  std::set_difference(all.begin(), all.end(), some.begin(), some.end(), std::back_inserter(rest));
  return rest;
}

// Those of `wanted` that none of a rank's items covers.
Partitions Uncovered(Partitions wanted, const std::vector<Item*>& items) {
  for (const Item* item : items) wanted = Without(wanted, item->open);
  return wanted;
}

// Applies a round to `partitions`, which every rank has covered.
absl::Status Apply(const GroupRank& group, const std::vector<std::vector<Item*>>& round,
                   const Partitions& partitions) {
  const Item& first = *round[0][0];
  StoredTable& table = *first.table;
  const Partitioner partitioner = table.partitioner();
  std::vector<int64_t> ids;
  std::vector<const std::byte*> rows;
  int64_t step = 0;
  for (const std::vector<Item*>& items : round) {
    // A repeated call may have brought a partition twice.
    std::vector<const Item*> source(partitioner.partitions());
    for (const Item* item : items) {
      for (uint32_t partition : item->open) {
        if (std::binary_search(partitions.begin(), partitions.end(), partition))
          source[partition] = item;
      }
    }
    for (const Item* item : items) {
      step = std::max(step, item->step);
      for (size_t i = 0; i < item->ids.size(); ++i) {
        if (source[partitioner.Partition(item->ids[i])] != item) continue;
        ids.push_back(item->ids[i]);
        rows.push_back(item->gradients[i]);
      }
    }
  }

  const Deduped deduped = Dedup(ids);
  const std::vector<float> scales(group.mean ? ids.size() : 0,
                                  1 / static_cast<float>(group.world_size));
  Buffer sums;
  EMBANK_RETURN_IF_ERROR(MergeInPlace(deduped, scales, table.spec().dim, Merge::kSum, rows, sums));
  EMBANK_ASSIGN_OR_RETURN(StoredTable::Selection selection, table.Select(deduped.ids));
  const WriteId id{group.writer(), first.round};
  StoredTable::PreparedWrite write;
  EMBANK_RETURN_IF_ERROR(table.PrepareUpdate(std::move(selection), step, id, write));
  // Whose gradients these were, to tell a repeat from another client's round of the same number.
  for (const std::vector<Item*>& items : round) {
    for (const Item* item : items)
      table.MarkWritten(Without(item->open, Without(item->open, partitions)),
                        {item->token, first.round});
  }
  table.Update(write, rows, first.lr);
  table.MarkWritten(partitions, id);
  return absl::OkStatus();
}

// Applies the round wherever `arrived` has completed it.
absl::Status Advance(const GroupRank& group, const std::vector<std::vector<Item*>>& round,
                     const Item& arrived) {
  if (std::any_of(round.begin(), round.end(), [](const auto& items) { return items.empty(); }))
    return absl::OkStatus();
  Partitions ready = arrived.open;
  for (const std::vector<Item*>& items : round) ready = Without(ready, Uncovered(ready, items));
  if (ready.empty()) return absl::OkStatus();
  EMBANK_RETURN_IF_ERROR(Apply(group, round, ready));
  for (const std::vector<Item*>& items : round) {
    for (Item* item : items) item->open = Without(item->open, ready);
  }
  return absl::OkStatus();
}

absl::Status Replaced(const GroupRank& rank) {
  return absl::InvalidArgumentError(
      absl::StrCat("another client has joined group ", Quote(rank.group), " as rank ", rank.rank));
}

}  // namespace

uint64_t GroupRank::writer() const {
  uint64_t hash = 0;
  for (const char letter : group) hash = SplitMix64(hash ^ static_cast<uint8_t>(letter));
  return hash | 1;
}

Rounds::~Rounds() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
  lock.unlock();
  if (timer_.joinable()) timer_.join();
}

void Rounds::Answer(const absl::Status& status, absl::FunctionRef<bool(const GroupPart&)> which) {
  std::list<GroupPart> chosen;
  for (auto part = waiting_.begin(); part != waiting_.end();) {
    if (const auto one = part++; which(*one)) chosen.splice(chosen.end(), waiting_, one);
  }
  for (const GroupPart& part : chosen) part.answer(status);
}

void Rounds::FailRound(const absl::Status& status, const GroupPart& part) {
  Answer(status, [&](const GroupPart& other) {
    return &other == &part ||
           (other.from.group == part.from.group &&
            std::find_first_of(other.items.begin(), other.items.end(), part.items.begin(),
                               part.items.end(), InSameRound) != other.items.end());
  });
}

absl::StatusOr<Rounds::Round> Rounds::Gather(const GroupRank& from, const Item& item) {
  Round round(from.world_size);
  for (GroupPart& part : waiting_) {
    if (part.from.group != from.group) continue;
    for (Item& other : part.items) {
      if (!InSameRound(item, other)) continue;
      if (part.from.world_size != from.world_size || part.from.mean != from.mean ||
          other.lr != item.lr) {
        return absl::InvalidArgumentError(
            absl::StrCat("ranks ", part.from.rank, " and ", from.rank, " of group ",
                         Quote(from.group), " differ in world_size, reduce or the learning rate"));
      }
      round[part.from.rank].push_back(&other);
    }
  }
  return round;
}

void Rounds::Add(GroupPart part) {
  std::lock_guard lock(mutex_);
  Tokens& tokens = tokens_[{part.from.group, part.from.rank}];
  if (part.from.token == tokens.revoked) return part.answer(Replaced(part.from));
  const uint64_t writer = part.from.writer();
  for (Item& item : part.items) {
    item.token = part.from.token;
    for (uint32_t partition : part.partitions) {
      if (item.table->LastSequence(writer, partition) < item.round) {
        item.open.push_back(partition);
      } else if (item.table->LastSequence(item.token, partition) < item.round) {
        return part.answer(Replaced(part.from));
      }
    }
  }
  tokens.current = part.from.token;
  if (!timer_.joinable()) timer_ = std::thread([this] { ExpireUntilStopped(); });
  if (part.deadline < next_expiry_) wake_.notify_all();

  const GroupPart* const added = &waiting_.emplace_back(std::move(part));
  const bool has_ended = added->has_ended();
  Answer(absl::CancelledError(),
         [&](const GroupPart& one) { return &one == added ? has_ended : one.has_ended(); });
  if (has_ended) return;
  const absl::Status status = CatchExhaustion("it", [&] {
    for (const Item& item : added->items) {
      EMBANK_ASSIGN_OR_RETURN(const Round round, Gather(added->from, item));
      EMBANK_RETURN_IF_ERROR(
          AboutTable(item.table->spec().name, Advance(added->from, round, item)));
    }
    return absl::OkStatus();
  });
  if (!status.ok()) FailRound(status, *added);
  Answer(absl::OkStatus(), [](const GroupPart& one) {
    return std::all_of(one.items.begin(), one.items.end(),
                       [](const Item& item) { return item.open.empty(); });
  });
}

void Rounds::Join(const GroupRank& rank) {
  std::lock_guard lock(mutex_);
  Tokens& tokens = tokens_[{rank.group, rank.rank}];
  if (rank.token == tokens.current || rank.token == tokens.revoked) return;
  tokens = {rank.token, tokens.current};
  Answer(Replaced(rank), [&](const GroupPart& part) {
    return part.from.group == rank.group && part.from.rank == rank.rank;
  });
}

void Rounds::DropEnded() {
  std::lock_guard lock(mutex_);
  Answer(absl::CancelledError(), [](const GroupPart& part) { return part.has_ended(); });
}

void Rounds::Cancel(uint32_t partition) {
  std::lock_guard lock(mutex_);
  Answer(absl::FailedPreconditionError(absl::StrCat("partition ", partition, " is moving")),
         [&](const GroupPart& part) {
           return std::any_of(part.items.begin(), part.items.end(), [&](const Item& item) {
             return std::binary_search(item.open.begin(), item.open.end(), partition);
           });
         });
}

void Rounds::CancelAll(const absl::Status& status) {
  std::lock_guard lock(mutex_);
  Answer(status, [](const GroupPart& /*part*/) { return true; });
}

absl::Status Rounds::WhoIsMissing(const GroupPart& part) {
  std::set<uint32_t> missing;
  for (const Item& item : part.items) {
    EMBANK_ASSIGN_OR_RETURN(const Round round, Gather(part.from, item));
    for (uint32_t rank = 0; rank < round.size(); ++rank) {
      if (!Uncovered(item.open, round[rank]).empty()) missing.insert(rank);
    }
  }
  return absl::DeadlineExceededError(
      absl::StrCat(missing.size() == 1 ? "rank " : "ranks ", absl::StrJoin(missing, ", "),
                   " of group ", Quote(part.from.group), " sent no gradients in time"));
}

// A whole round expires together, or the ranks that expire later would name those before them.
void Rounds::ExpireUntilStopped() {
  for (std::unique_lock lock(mutex_); !stopping_;) {
    const auto first = std::min_element(
        waiting_.begin(), waiting_.end(),
        [](const GroupPart& a, const GroupPart& b) { return a.deadline < b.deadline; });
    next_expiry_ = first == waiting_.end() ? After(kLongestWait) : first->deadline;
    if (Clock::now() < next_expiry_) {
      wake_.wait_until(lock, Deadline(next_expiry_));
    } else {
      FailRound(CatchExhaustion("it", [&] { return WhoIsMissing(*first); }), *first);
    }
  }
}

}  // namespace embank
