#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <absl/base/thread_annotations.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "common/model/partitioner.h"
#include "common/threads/mutex.h"
#include "server/storage/selection.h"

namespace embank {

// Something for each row of one stripe. For a small batch it allocates nothing.
template <typename T>
using PerRow = absl::InlinedVector<T, 32>;

// The IDs that have been written or removed in one partition, while somebody watches it.
struct WrittenIds {
  std::optional<uint32_t> watched;
  absl::flat_hash_set<int64_t> ids;

  void Note(uint32_t partition, int64_t id) {
    if (watched == partition) ids.insert(id);
  }
  void Note(Keys keys) {
    for (size_t i = 0; watched && i < keys.ids.size(); ++i) Note(keys.partitions[i], keys.ids[i]);
  }
};

// A run of a table's consecutive partitions that share a lock.
struct Stripe {
  mutable FairSharedMutex mutex;  // It also guards their records, and their part of the index.
  WrittenIds written ABSL_GUARDED_BY(mutex);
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

 private:
  size_t IndexOf(uint32_t partition) const {
    return partition * stripes_.size() >> partition_bits_;
  }

  const int partition_bits_;
  std::vector<Stripe> stripes_;
};

}  // namespace embank
