#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include "common/model/partitioner.h"
#include "server/storage/row_index.h"

namespace embank {

// Something for each of some rows. For a few it allocates nothing.
template <typename T>
using PerRow = absl::InlinedVector<T, 32>;

// A call's IDs, known to be in partitions that the shard serves, and sorted by stripe.
class Selection {
 public:
  // IDs are sorted into this many stripes even for a table that has fewer. A bag is summed in that
  // order, and the sum must have the same bits on every device.
  static constexpr size_t kMostStripes = 8;

  // The IDs that are in one stripe.
  struct Slice {
    size_t begin;  // Where it starts in the sorted order.
    Keys keys;
    std::span<const uint32_t> positions;  // Of each ID in the caller's list.

    size_t size() const { return positions.size(); }
  };

  // `is_served` has a flag for each partition. Fails with FAILED_PRECONDITION if an ID is in one
  // whose flag is 0.
  static absl::StatusOr<Selection> Sort(std::span<const int64_t> ids, Partitioner partitioner,
                                        std::span<const uint8_t> is_served);

  size_t size() const { return ids_.size(); }
  std::span<const uint32_t> positions() const { return positions_; }

  // `stripes` is how many the table has, which divides kMostStripes.
  Slice SliceOf(size_t stripe, size_t stripes) const;

 private:
  PerRow<int64_t> ids_;
  PerRow<uint32_t> partitions_;
  PerRow<uint32_t> positions_;
  std::array<uint32_t, kMostStripes + 1> starts_{};
};

}  // namespace embank
