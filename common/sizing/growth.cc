#include "common/sizing/growth.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "common/base/pages.h"

namespace embank {
namespace {

constexpr double kIndexGrowth = 1.5;

constexpr size_t kFirstPieceBytes = 4096;
// What a table takes on a shard apart from its rows, at 256 partitions. It is charged with the
// first piece and taken off the last, so that whole slabs cost their size.
constexpr size_t kBookkeepingBytes = 32 << 10;

double FirstEntries(uint32_t phase) { return 4 + 2 * static_cast<double>(phase) / kIndexPhases; }

int TimesGrown(size_t keys, uint32_t phase) {
  int times = 0;
  double entries = FirstEntries(phase);
  for (; !IndexHolds(static_cast<size_t>(entries), keys); ++times) entries *= kIndexGrowth;
  return times;
}

}  // namespace

size_t SlabShape::FirstPieces() const {
  if (bytes < 4 * kBookkeepingBytes) return 1;
  return std::bit_width(std::min(records, bytes / kFirstPieceBytes));
}

SlabShape::Piece SlabShape::At(size_t index) const {
  const size_t pieces = FirstPieces();
  if (index >= pieces || pieces == 1) return {records, bytes, bytes};
  // The records in the first `count` pieces, and their share of the slab's bytes.
  const auto up_to = [&](size_t count) { return count == 0 ? 0 : records >> (pieces - count); };
  const size_t own = up_to(index + 1) - up_to(index);
  const size_t share = bytes * up_to(index + 1) / records - bytes * up_to(index) / records;
  if (index == 0) return {own, share, share + kBookkeepingBytes};
  return {own, share, index + 1 == pieces ? share - kBookkeepingBytes : share};
}

double SlabShape::BytesFor(int64_t rows) const {
  if (std::cmp_greater_equal(rows, records)) return WholeSlabsFor(rows);
  size_t charged = 0;
  for (size_t index = 0; rows > 0; ++index) {
    charged += At(index).charged;
    rows -= static_cast<int64_t>(At(index).records);
  }
  return static_cast<double>(charged);
}

double SlabShape::WholeSlabsFor(int64_t rows) const {
  return std::ceil(static_cast<double>(rows) / static_cast<double>(records)) *
         static_cast<double>(bytes);
}

// A huge page, but less under a tiny limit, and more under one that would otherwise take more
// mappings than the kernel allows a process.
SlabShape SlabFor(size_t record_bytes, int64_t memory_limit) {
  const auto limit = static_cast<size_t>(memory_limit);
  const size_t least = std::clamp<size_t>(std::bit_floor(limit / 64), 4096, kHugePageBytes);
  const size_t bytes = std::clamp<size_t>(std::bit_ceil(limit / 16384), least, size_t{256} << 20);
  const size_t records = std::max<size_t>(bytes / record_bytes, 1);
  // With large records, what is left over would be a large share.
  return {records, record_bytes > bytes / 64 ? records * record_bytes : bytes};
}

size_t IndexEntries(size_t keys, uint32_t phase) {
  if (keys == 0) return 0;
  double entries = FirstEntries(phase);
  while (!IndexHolds(static_cast<size_t>(entries), keys)) entries *= kIndexGrowth;
  return static_cast<size_t>(entries);
}

// It is the first of those that have grown the fewest times.
uint32_t TightestPhase(size_t keys) {
  uint32_t high = kIndexPhases - 1;
  const int fewest = TimesGrown(keys, high);
  for (uint32_t low = 0; low < high;) {
    const uint32_t middle = (low + high) / 2;
    if (TimesGrown(keys, middle) == fewest) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return high;
}

}  // namespace embank
