#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "common/base/portable.h"
#include "common/rows/prefetch.h"

namespace embank {

// Float32 rows to be added up in groups. Group g is rows[starts[g]] to rows[starts[g + 1] - 1],
// each multiplied by its entry in `scales` unless that is empty.
//
// The methods are inlined into loops that are compiled for each instruction set.
struct RowGroups {
  std::span<const uint32_t> starts;
  std::span<const std::byte* const> rows;
  std::span<const float> scales;

  // The group's only row, if that is also its sum. Otherwise null.
  [[gnu::always_inline]] const std::byte* Unchanged(size_t group) const {
    const size_t first = starts[group];
    const bool alone = starts[group + 1] == first + 1;
    return alone && (scales.empty() || scales[first] == 1) ? rows[first] : nullptr;
  }

  // For iteration `i` of a loop over the groups `which`.
  [[gnu::always_inline]] void Prefetch(const RowPrefetcher& prefetcher,
                                       std::span<const uint32_t> which, size_t i) const {
    // In a large batch, finding a group's rows misses the cache twice too.
    if (i + 3 * prefetcher.distance() < which.size()) {
      __builtin_prefetch(&starts[which[i + 3 * prefetcher.distance()]]);
      __builtin_prefetch(
          static_cast<const void*>(rows.data() + starts[which[i + 2 * prefetcher.distance()]]));
    }
    if (i + prefetcher.distance() >= which.size()) return;
    const size_t group = which[i + prefetcher.distance()];
    const size_t end = std::min<size_t>(starts[group + 1], starts[group] + prefetcher.distance());
    for (size_t row = starts[group]; row < end; ++row) prefetcher.Fetch(rows[row]);
  }

  // A sum runs from left to right, and an empty one is zero.
  [[gnu::always_inline]] void Sum(size_t group, size_t dim, const RowPrefetcher& prefetcher,
                                  std::byte* out) const {
    const size_t begin = starts[group];
    const size_t end = starts[group + 1];
    if (begin == end) memset(out, 0, dim * sizeof(float));
    for (size_t i = begin; i < end; ++i) {
      if (i + prefetcher.distance() < end) prefetcher.Fetch(rows[i + prefetcher.distance()]);
      const std::byte* const row = rows[i];
      const float scale = scales.empty() ? 1.0F : scales[i];
      if (i == begin) {  // NOLINT(bugprone-branch-clone): it cannot see into `omp simd`.
#pragma omp simd
        for (size_t c = 0; c < dim; ++c) Store(out, c, scale * Load<float>(row, c));
      } else {
#pragma omp simd
        for (size_t c = 0; c < dim; ++c) {
          Store(out, c, Load<float>(out, c) + scale * Load<float>(row, c));
        }
      }
    }
  }
};

}  // namespace embank
