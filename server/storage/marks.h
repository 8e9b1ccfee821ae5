#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include "common/model/partition_set.h"
#include "common/model/shipment.h"
#include "common/threads/mutex.h"
#include "server/storage/memory_budget.h"

namespace embank {

// Names one write, however often it is sent.
struct WriteId {
  uint64_t writer = 0;
  uint64_t sequence = 0;
  // When it was first sent, in WallSeconds. With 0, its writer's mark never expires.
  uint32_t begun = 0;
};

// The `begun` of a mark that stands for two writes.
inline uint32_t LaterBegun(uint32_t a, uint32_t b) { return a == 0 || b == 0 ? 0 : std::max(a, b); }

// What one shard's share of a table remembers of each writer: its latest sequence, and which
// partitions have had that write. A writer has one write in flight, so anything earlier is over,
// and every partition skips it. Thread-safe.
//
// An idle writer's mark expires. The table then cannot tell whether it has had a write of that
// time, so from then on it refuses every write that began no later. That holds whatever the clocks
// say: a wrong clock can get a write refused, and never applied twice.
class Marks {
 public:
  // The marks take their memory from `reservation`, even past the limit.
  Marks(uint32_t partitions, Reservation& reservation)
      : partitions_(partitions), reservation_(reservation) {}

  // The latest `begun` among the marks that have expired, here or where its partitions were before.
  uint32_t forgotten() const { return forgotten_; }

  // DEADLINE_EXCEEDED if the write's mark may have expired.
  absl::Status CheckRemembers(WriteId id) const;

  // The partitions that skip the write.
  PartitionSet Seen(WriteId id) const;

  // A change calls Begin, writes the partitions that it does not return, and then calls Finish, all
  // under their stripe's lock. Begin throws unless the write is remembered, and Finish does not
  // throw. The chaos test replaces Begin when it links.
  PartitionSet Begin(WriteId id);
  void Finish(WriteId id, const PartitionSet& partitions);

  // Both at once, for partitions that have nothing to write.
  void Add(WriteId id, const PartitionSet& partitions);

  // A removal also leaves how many rows it took from each partition, so that a repeat gives the
  // same answer. They go with the writer's next write.
  PartitionSet BeginRemoval(WriteId id);
  void AddRemoval(WriteId id);  // The same, whatever the table has seen or forgotten.
  void AddRemoved(WriteId id, uint32_t partition, size_t rows);
  int64_t Removed(WriteId id, const PartitionSet& partitions) const;

  // A writer's highest sequence in any of `partitions`, or 0.
  uint64_t LastSequence(uint64_t writer, const PartitionSet& partitions) const;

  // For the partition's next owner, which gives them to Import. A writer that has not written its
  // latest to the partition is listed with the sequence before that, unless it has to one of
  // `along`: the partitions, if any, whose marks the same owner imports.
  std::vector<Mark> Export(uint32_t partition, const PartitionSet& along = {}) const;
  void Import(uint32_t partition, std::span<const Mark> marks, uint32_t forgotten);
  void Erase(uint32_t partition);  // For a copy that is dropped.

  // Forgets the writers whose last write began before `time`, and that have not written since the
  // previous call.
  void Expire(uint32_t time);

  // While a shard loads, its marks do not count. They may have taken it past its limit, and must
  // not crowd out the rows that it had then.
  void SetCounted(bool counted);

  // Whether a mark never expires, which is so for writers that know nothing newer than release
  // 0.1.0.
  bool HasUndatedWriter() const;

  size_t size() const;
  int64_t bytes() const;

 private:
  struct Head {
    uint64_t sequence = 0;
    uint32_t begun = 0;
    bool is_active = true;  // Since the last Expire.
  };

  // Makes `id` its writer's latest unless there is a later one. Returns the mark's index.
  size_t Advance(WriteId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<uint32_t>& RemovedBy(uint64_t writer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const std::vector<uint32_t>* FindRemoved(WriteId id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  PartitionSet SeenAt(size_t index, uint64_t sequence) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MarkAt(size_t index, uint64_t sequence, const PartitionSet& partitions)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t Bytes() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Recount() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint32_t partitions_;
  const size_t words_each_ = PartitionSet::WordsFor(partitions_);
  Reservation& reservation_;
  std::atomic<uint32_t> forgotten_ = 0;  // Raised under the lock.

  mutable Mutex mutex_;
  // The map has only an index into the two arrays, because up to half of its slots are empty.
  absl::flat_hash_map<uint64_t, uint32_t> index_of_ ABSL_GUARDED_BY(mutex_);
  std::vector<Head> heads_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint64_t> words_ ABSL_GUARDED_BY(mutex_);  // Of each mark's partitions, end to end.
  absl::flat_hash_map<uint64_t, std::vector<uint32_t>> removed_ ABSL_GUARDED_BY(mutex_);
  bool is_counted_ ABSL_GUARDED_BY(mutex_) = true;
  int64_t counted_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace embank
