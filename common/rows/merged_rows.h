#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/status.h>

#include "common/rows/dedup.h"

namespace embank {

// What becomes of the rows of an ID that a write names more than once.
enum class Merge { kSum, kKeepLast };

inline size_t BlockRows(size_t row_bytes) { return std::max<size_t>((64 << 10) / row_bytes, 1); }

// A write reduced to one row for each distinct ID.
class MergedRows {
 public:
  // `rows` and `scales` have an entry for each position of the batch; `scales` may be empty.
  // `deduped`, its `repeats` and the rows themselves must outlive this.
  MergedRows(const Deduped& deduped, const Repeats& repeats, std::span<const std::byte* const> rows,
             std::span<const float> scales, size_t dim, Merge merge);

  MergedRows(const MergedRows&) = delete;
  MergedRows& operator=(const MergedRows&) = delete;

  // Writes the rows of the distinct IDs `which` to `out`.
  void Write(std::span<const uint32_t> which, std::byte* out) const;

  // Fails if one of the rows that it wrote is not finite. Ask for at most BlockRows() at a time, so
  // that they are checked while they are in cache.
  absl::Status Check(std::span<const uint32_t> which, const std::byte* out) const;

 private:
  std::span<const int64_t> ids_;
  size_t dim_;
  Repeats last_;  // For Merge::kKeepLast.
  const Repeats& repeats_;
  std::vector<const std::byte*> rows_;  // In the order of repeats_.positions, as is scales_.
  std::vector<float> scales_;
};

}  // namespace embank
