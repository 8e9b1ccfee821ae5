#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/base/thread_annotations.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "common/model/partitioner.h"
#include "common/threads/mutex.h"
#include "server/storage/selection.h"

namespace embank {

// Hears of the rows that are about to change, under their stripe's lock.
class Tracker {
 public:
  virtual ~Tracker() = default;
  virtual void NoteWritten(Keys keys) = 0;
  virtual void NoteRemoved(Keys keys) = 0;
};

// Hears of them earlier, while their write can still be refused, and also under the lock.
class Preserver {
 public:
  virtual ~Preserver() = default;
  virtual absl::Status Preserve(Keys keys) = 0;
};

// The IDs that have been written or removed in one partition, while a move watches it.
struct WrittenIds {
  std::optional<uint32_t> watched;
  absl::flat_hash_set<int64_t> ids;

  void Note(Keys keys) {
    for (size_t i = 0; watched && i < keys.ids.size(); ++i) {
      if (keys.partitions[i] == *watched) ids.insert(keys.ids[i]);
    }
  }
};

// A run of a table's consecutive partitions that share a lock.
struct Stripe {
  // Every change to rows calls the first before it is committed, and one of the others after.
  absl::Status Preserve(Keys keys) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void NoteWritten(Keys keys) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void NoteRemoved(Keys keys) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  mutable FairSharedMutex mutex;  // It also guards their records, and their part of the index.
  WrittenIds written ABSL_GUARDED_BY(mutex);
  std::vector<Tracker*> trackers ABSL_GUARDED_BY(mutex);
  std::vector<Preserver*> preservers ABSL_GUARDED_BY(mutex);
};

// All the stripes of a table. A thread holds the lock of one at a time, for one kernel call, so
// concurrent requests overlap and each row is read or written whole. Thread-safe.
class Stripes {
 public:
  // `count` divides Selection::kMostStripes.
  Stripes(size_t count, Partitioner partitioner);

  size_t size() const { return stripes_.size(); }
  Stripe& operator[](size_t index) { return stripes_[index]; }
  const Stripe& operator[](size_t index) const { return stripes_[index]; }
  Stripe& Of(uint32_t partition) { return stripes_[IndexOf(partition)]; }
  const Stripe& Of(uint32_t partition) const { return stripes_[IndexOf(partition)]; }

  // Calls work(index, slice) for each stripe that has selected IDs, and returns the first error.
  // If their rows, of `row_bytes` each, are a lot of bytes, it uses several cores. It takes no
  // lock.
  absl::Status ForEach(const Selection& selection, size_t row_bytes,
                       absl::FunctionRef<absl::Status(size_t, const Selection::Slice&)> work) const;

  // Add needs the gate closed, so that no write is half heard. If it throws, call Remove. Remove
  // passes over one that is not there.
  void Add(Tracker& tracker);
  void Add(Preserver& preserver);
  void Remove(Tracker& tracker);
  void Remove(Preserver& preserver);

  // If not, a write need not call Stripe::Preserve.
  bool has_preservers() const { return preservers_ > 0; }

 private:
  size_t IndexOf(uint32_t partition) const {
    return partition * stripes_.size() >> partition_bits_;
  }

  const int partition_bits_;
  std::vector<Stripe> stripes_;
  std::atomic<int64_t> preservers_ = 0;  // In all stripes.
};

}  // namespace embank
