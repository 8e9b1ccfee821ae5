#include "common/rows/row_ops.h"

#include <algorithm>
#include <cstring>

#include "common/base/portable.h"
#include "common/rows/bfloat16.h"
#include "common/rows/prefetch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/rows/row_ops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace embank::HWY_NAMESPACE {

void SumGroupsLoop(const RowGroups& groups, std::span<const uint32_t> which, size_t dim,
                   std::byte* out) {
  const auto scale_of = [&](size_t i) { return groups.scales.empty() ? 1.0F : groups.scales[i]; };
  const RowPrefetcher prefetcher(dim * sizeof(float));
  for (size_t k = 0; k < which.size(); ++k) {
    if (k + prefetcher.distance() < which.size()) {
      const size_t ahead = groups.starts[which[k + prefetcher.distance()]];
      if (ahead < groups.rows.size()) prefetcher.Fetch(groups.rows[ahead]);
    }
    const size_t begin = groups.starts[which[k]];
    const size_t end = groups.starts[which[k] + 1];
    if (begin == end) memset(out, 0, dim * sizeof(float));
    for (size_t i = begin; i < end; ++i) {
      if (i + prefetcher.distance() < end) prefetcher.Ahead(groups.rows, i);
      const std::byte* const row = groups.rows[i];
      const float scale = scale_of(i);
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
    out += dim * sizeof(float);
  }
}

void AddRowsLoop(std::span<const std::byte* const> rows, std::span<const uint32_t> targets,
                 size_t dim, std::byte* out) {
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::byte* const row = rows[i];
    std::byte* const sum = out + targets[i] * dim * sizeof(float);
#pragma omp simd
    for (size_t c = 0; c < dim; ++c) Store(sum, c, Load<float>(sum, c) + Load<float>(row, c));
  }
}

void WidenRowsLoop(std::span<const std::byte* const> rows, size_t dim, std::byte* out) {
  for (const std::byte* const row : rows) {
#pragma omp simd
    for (size_t c = 0; c < dim; ++c) Store(out, c, FromBFloat16(Load<uint16_t>(row, c)));
    out += dim * sizeof(float);
  }
}

void NarrowLoop(const std::byte* floats, size_t count, std::byte* out) {
#pragma omp simd
  for (size_t i = 0; i < count; ++i) Store(out, i, ToBFloat16(Load<float>(floats, i)));
}

// Without their signs, floats order like their bits, and infinity and NaN come last.
float MaxMagnitudeLoop(const std::byte* values, size_t count) {
  int32_t largest = 0;
  for (size_t i = 0; i < count; ++i) {
    const int32_t magnitude = Load<int32_t>(values, i) & 0x7fffffff;
    largest = magnitude > largest ? magnitude : largest;
  }
  return BitCast<float>(largest);
}

}  // namespace embank::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embank {

HWY_EXPORT(SumGroupsLoop);
HWY_EXPORT(AddRowsLoop);
HWY_EXPORT(WidenRowsLoop);
HWY_EXPORT(NarrowLoop);
HWY_EXPORT(MaxMagnitudeLoop);

void SumGroups(const RowGroups& groups, std::span<const uint32_t> which, size_t dim,
               std::byte* out) {
  HWY_DYNAMIC_DISPATCH(SumGroupsLoop)(groups, which, dim, out);
}

void AddRows(std::span<const std::byte* const> rows, std::span<const uint32_t> targets, size_t dim,
             std::byte* out) {
  HWY_DYNAMIC_DISPATCH(AddRowsLoop)(rows, targets, dim, out);
}

void WidenRows(std::span<const std::byte* const> rows, size_t dim, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(WidenRowsLoop)(rows, dim, out);
}

void NarrowFloats(const std::byte* floats, size_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(NarrowLoop)(floats, count, out);
}

float MaxMagnitude(const std::byte* values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(MaxMagnitudeLoop)(values, count);
}

}  // namespace embank
#endif
