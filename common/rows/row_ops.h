// Vector loops over float32 rows, shared by client and shard so that both give the same bits.
// Rows need no alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/rows/row_groups.h"

namespace embank {

// Writes the sum of each group in `which` to consecutive rows of `out`, which start `stride` floats
// apart.
void SumGroups(const RowGroups& groups, std::span<const uint32_t> which, size_t dim, std::byte* out,
               size_t stride);

inline void SumGroups(const RowGroups& groups, std::span<const uint32_t> which, size_t dim,
                      std::byte* out) {
  SumGroups(groups, which, dim, out, dim);
}

// Adds `rows[i]` to row `targets[i]` of `out`.
void AddRows(std::span<const std::byte* const> rows, std::span<const uint32_t> targets, size_t dim,
             std::byte* out, size_t stride);

// Adds `rows[i]`, times its scale unless `scales` is empty, to row `targets[i]` of `out`. The
// targets are numbered in order of first appearance, and the first `begun` have had a row already;
// any other is set to its first. Returns how many have begun afterwards. The bits are those of
// SumGroups.
size_t ScatterRows(std::span<const std::byte* const> rows, std::span<const float> scales,
                   std::span<const uint32_t> targets, size_t begun, size_t dim, std::byte* out);

// How rows are written. Past the cache is faster for an output that would not stay there anyway.
enum class Writing { kCached, kPastTheCache };

// Copies `from[i]` to `to[i]`.
void CopyRows(std::span<const std::byte* const> from, std::span<std::byte* const> to, size_t dim,
              Writing writing);

// Writes `rows`, of `dim` bfloat16 each, to consecutive float32 rows of `out`.
void WidenRows(std::span<const std::byte* const> rows, size_t dim, std::byte* out);

// Rounds `count` floats to the nearest bfloat16.
void NarrowFloats(const std::byte* floats, size_t count, std::byte* out);

// The largest absolute value among `count` floats. It is NaN or infinite if any of them is.
float MaxMagnitude(const std::byte* values, size_t count);

float MaxMagnitude(std::span<const std::byte* const> rows, size_t dim);

inline float MaxMagnitude(std::span<const float> values) {
  return MaxMagnitude(std::as_bytes(values).data(), values.size());
}

}  // namespace embank
