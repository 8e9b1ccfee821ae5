#include "server/replication/primary.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/threads/parallel.h"
#include "server/replication/replay.h"

namespace embank {
namespace {

// Any other code would tell the client that nothing has changed.
absl::Status AskForARepeat(const char* why) { return absl::UnavailableError(why); }

// Stands in for a change that has been applied through its entries.
class Applied final : public Change {
 public:
  Applied(const Change& change, const ChangeFacts& facts, PartitionSet partitions)
      : Change(change.shared_table()),
        kind_(facts.kind),
        id_(facts.id),
        step_(facts.step),
        partitions_(std::move(partitions)) {}

  ChangeFacts Facts() const override { return {kind_, id_}; }

  int64_t Apply() override {
    if (kind_ == ChangeKind::kUpdate) table().RaiseStep(step_);  // It may have had no entry.
    const bool removes = kind_ == ChangeKind::kDeletion || kind_ == ChangeKind::kEviction;
    return removes ? table().marks().Removed(id_, partitions_) : 0;
  }

 private:
  const ChangeKind kind_;
  const WriteId id_;
  const int64_t step_;
  const PartitionSet partitions_;
};

PartitionSet PartitionsOfChange(const ChangeFacts& facts, uint32_t count) {
  PartitionSet all(count, facts.selection != nullptr
                              ? facts.selection->SliceOf(0, 1).keys.partitions
                              : facts.partitions);
  for (const auto& [id, marked] : facts.marks) all |= marked;
  return all;
}

}  // namespace

struct Primary::PendingWrite {
  struct Claim {
    const StoredTable* table;
    uint64_t writer;
    PartitionSet partitions;
  };

  Write* write;
  Proceed
      proceed;  // Empty once it has been called. The primary's lock guards it, and the next two.
  size_t entries_left = 0;
  bool is_whole = true;
  std::vector<Claim> claims = {};
  // The write's own changes. They hold the memory for its new rows until it is applied.
  std::vector<std::unique_ptr<Change>> reserved = {};
};

void Primary::Approve(Write& write, Proceed proceed) {
  std::shared_ptr<PendingWrite> pending;
  const absl::Status begun = CatchExhaustion("it", [&] {
    pending = std::make_shared<PendingWrite>(PendingWrite{&write, proceed});
    return Begin(pending);
  });
  if (!pending) return proceed(begun);
  if (!begun.ok()) return Finish(pending, begun);
  Advance();  // For partitions without a backup.
}

// While a write is under way the marks do not show it, so a repeat must come again later.
absl::Status Primary::Claim(const std::shared_ptr<PendingWrite>& pending) {
  MutexLock lock(mutex_);
  if (node_.is_halted()) return AskForARepeat("it is stopping");
  for (const std::shared_ptr<PendingWrite>& other : pending_) {
    for (const PendingWrite::Claim& theirs : other->claims) {
      const auto overlaps = [&](const PendingWrite::Claim& own) {
        return own.writer == theirs.writer && own.table == theirs.table &&
               !(own.partitions & theirs.partitions).empty();
      };
      if (std::ranges::any_of(pending->claims, overlaps))
        return AskForARepeat("an earlier write of this client waits for its backup");
    }
  }
  pending_.push_back(pending);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Primary::Route>> Primary::ChooseRoutes(const failover::Roster& roster,
                                                                  std::span<const EntryItem> items,
                                                                  const PartitionSet& partitions) {
  std::map<failover::Instance, std::vector<uint32_t>> by_backup;
  for (const uint32_t partition : partitions.Members())
    by_backup[roster.partitions[partition].backup].push_back(partition);
  const auto adds =
      std::ranges::find_if(items, [](const EntryItem& item) { return item.facts.adds_rows; });
  std::vector<Route> routes;
  for (auto& [backup, own] : by_backup) {
    const failover::Seat* const seat =
        backup == 0 ? nullptr : &roster.seats[*roster.SeatOf(backup)];
    if (seat != nullptr && adds != items.end() && links_.IsFull(seat->address)) {
      return AsRefusal(
          AboutTable(adds->table->spec().name,
                     absl::ResourceExhaustedError(absl::StrCat(
                         "its backup on shard ", seat->address, " has no room for new rows; ",
                         "evict or delete rows, or give the shards more memory"))));
    }
    EMBANK_ASSIGN_OR_RETURN(auto runs, CutIntoEntries(items, std::move(own)));
    for (std::vector<uint32_t>& run : runs) routes.push_back({std::move(run), seat});
  }
  return routes;
}

absl::Status Primary::Begin(const std::shared_ptr<PendingWrite>& pending) {
  Write& write = *pending->write;
  const failover::SharedRoster roster = node_.roster();
  const std::shared_ptr<const Holdings> holdings = node_.shard().holdings();
  if (!roster || !holdings ||
      roster->partitions.size() != holdings->catalog.layout.PartitionCount())
    return AskForARepeat("it has left its cluster");
  const uint32_t count = roster->partitions.size();
  std::vector<EntryItem> items;
  for (const std::unique_ptr<Change>& change : write.changes) {
    ChangeFacts facts = change->Facts();
    const PartitionSet own = PartitionsOfChange(facts, count);
    pending->claims.push_back({&change->table(), facts.id.writer, own});
    items.push_back({&change->table(), std::move(facts), own});
  }
  EMBANK_RETURN_IF_ERROR(Claim(pending));

  PartitionSet all(count, write.partitions);
  pending->reserved.reserve(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    EntryItem& item = items[i];
    auto applied = std::make_unique<Applied>(*write.changes[i], item.facts, item.partitions);
    pending->reserved.push_back(std::exchange(write.changes[i], std::move(applied)));
    const PartitionSet skipped = item.partitions & item.table->marks().Seen(item.facts.id);
    if (!item.table->marks().CheckRemembers(item.facts.id).ok())
      return AskForARepeat("its mark has expired");
    item.table->traffic().skipped_retries += skipped.size();
    all |= item.partitions -= skipped;
  }
  EMBANK_ASSIGN_OR_RETURN(const std::vector<Route> routes, ChooseRoutes(*roster, items, all));
  std::vector<std::shared_ptr<EntryBody>> bodies(routes.size());
  std::vector<std::byte*> places(routes.size());
  EMBANK_RETURN_IF_ERROR(ParallelTry(routes.size(), write.row_bytes, [&](size_t i) -> absl::Status {
    const failover::Seat* const backup = routes[i].backup;
    EMBANK_ASSIGN_OR_RETURN(WrittenEntry entry,
                            WriteEntry(*holdings, items, routes[i].partitions,
                                       backup != nullptr ? links_.Nearby(*backup).get() : nullptr));
    places[i] = entry.places;
    bodies[i] =
        std::make_shared<EntryBody>(EntryBody{std::move(entry.message), std::move(entry.shortcut),
                                              backup != nullptr ? backup->instance : 0, pending});
    return absl::OkStatus();
  }));

  {
    const SharedNode::Access node(node_);
    MutexLock lock(mutex_);
    for (size_t i = 0; i < routes.size(); ++i) {
      const failover::SharedEntry entry =
          node_.is_halted() ? nullptr : node->copies().Append(routes[i].partitions, bodies[i]);
      pending->is_whole = pending->is_whole && entry;
      if (!entry) continue;
      memcpy(places[i], entry->places.data(), std::span(entry->places).size_bytes());
      ++pending->entries_left;
    }
    node.Wake(SharedNode::kEntries);
    if (pending->entries_left > 0) return absl::OkStatus();
  }
  Finish(pending,
         pending->is_whole ? absl::OkStatus() : AskForARepeat("it is no longer the primary"));
  return absl::OkStatus();
}

void Primary::Advance(bool may_stay) {
  std::function<void()> own;
  {
    const SharedNode::Access node(node_);
    failover::EntryLog& log = node->copies().log();
    while (const failover::SharedEntry entry = node_.is_halted() ? nullptr : log.NextToApply()) {
      const std::vector<uint32_t> partitions = log.BeginApply(*entry);
      MutexLock lock(mutex_);
      ++applying_;
      if (may_stay && !own) {
        own = [=, this] { Apply(entry, partitions); };
      } else {
        appliers_.Add([=, this] { Apply(entry, partitions); });
      }
    }
  }
  if (own) own();
}

void Primary::Apply(const failover::SharedEntry& entry, std::span<const uint32_t> partitions) {
  const EntryBody& body = *static_cast<EntryBody*>(entry->body.get());
  const auto pending = std::static_pointer_cast<PendingWrite>(body.write);
  if (pending) {
    std::vector<std::unique_ptr<Change>> reserved;
    MutexLock lock(mutex_);
    reserved.swap(pending->reserved);
  }
  Shard& shard = node_.shard();
  const absl::Status status = CatchExhaustion("it", [&] {
    EMBANK_ASSIGN_OR_RETURN(const auto reader, EntryReader::Open(body.message));
    const ReaderLock replaying(shard.copies().replays());
    if (const auto holdings = shard.holdings(); holdings && !partitions.empty())
      EMBANK_RETURN_IF_ERROR(reader->ReadItems(*holdings));
    reader->Apply(partitions, /*is_primary=*/true);
    return absl::OkStatus();
  });
  if (!status.ok()) shard.copy_state().Fail(status);

  bool is_last = false;
  {
    const SharedNode::Access node(node_);
    node->copies().log().EndApply(entry, partitions);
    MutexLock lock(mutex_);
    if (pending) {
      pending->is_whole = pending->is_whole && entry->is_whole && status.ok();
      is_last = --pending->entries_left == 0;
    }
  }
  Advance();
  if (is_last)
    Finish(pending,
           pending->is_whole ? absl::OkStatus() : AskForARepeat("it is no longer the primary"));
  MutexLock lock(mutex_);
  --applying_;
  changed_.NotifyAll();
}

void Primary::Finish(const std::shared_ptr<PendingWrite>& pending, const absl::Status& status) {
  MutexLock lock(mutex_);
  if (pending->entries_left == 0) pending_.remove(pending);  // Until then its claims hold.
  const Proceed proceed = std::exchange(pending->proceed, nullptr);
  std::vector<std::unique_ptr<Change>> reserved = std::move(pending->reserved);
  changed_.NotifyAll();
  lock.Unlock();
  reserved.clear();
  if (proceed) proceed(status);
}

// A write without entries is still being written down, and then fails by itself.
void Primary::Halt() {
  MutexLock lock(mutex_);
  const auto is_unanswered = [](const auto& one) { return one->proceed != nullptr; };
  while (applying_ > 0 || std::ranges::any_of(pending_, is_unanswered)) {
    const auto waiting = std::ranges::find_if(
        pending_, [&](const auto& one) { return is_unanswered(one) && one->entries_left > 0; });
    if (applying_ > 0 || waiting == pending_.end()) {
      changed_.Wait(mutex_);
      continue;
    }
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): The list may change meanwhile.
    const std::shared_ptr<PendingWrite> pending = *waiting;
    lock.Unlock();
    Finish(pending, AskForARepeat("it is stopping"));
    lock.Lock();
  }
}

}  // namespace embank
