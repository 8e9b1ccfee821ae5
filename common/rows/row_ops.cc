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
                   std::byte* out, size_t stride) {
  const RowPrefetcher prefetcher(dim * sizeof(float));
  for (size_t i = 0; i < which.size(); ++i) {
    groups.Prefetch(prefetcher, which, i);
    groups.Sum(which[i], dim, prefetcher, out + i * stride * sizeof(float));
  }
}

void AddRowsLoop(std::span<const std::byte* const> rows, std::span<const uint32_t> targets,
                 size_t dim, std::byte* out, size_t stride) {
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::byte* const row = rows[i];
    std::byte* const sum = out + targets[i] * stride * sizeof(float);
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

// Rows that follow each other in memory are scanned as one run.
float MaxMagnitudeOfRows(std::span<const std::byte* const> rows, size_t dim) {
  const RowPrefetcher prefetcher(dim * sizeof(float));
  int32_t largest = 0;
  for (size_t begin = 0, end = 0; begin < rows.size(); begin = end) {
    for (++end; end < rows.size() && rows[end] == rows[end - 1] + dim * sizeof(float);) ++end;
    prefetcher.Ahead(rows, end - 1);
    largest =
        std::max(largest, BitCast<int32_t>(MaxMagnitudeLoop(rows[begin], (end - begin) * dim)));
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
HWY_EXPORT(MaxMagnitudeOfRows);

void SumGroups(const RowGroups& groups, std::span<const uint32_t> which, size_t dim, std::byte* out,
               size_t stride) {
  HWY_DYNAMIC_DISPATCH(SumGroupsLoop)(groups, which, dim, out, stride);
}

void AddRows(std::span<const std::byte* const> rows, std::span<const uint32_t> targets, size_t dim,
             std::byte* out, size_t stride) {
  HWY_DYNAMIC_DISPATCH(AddRowsLoop)(rows, targets, dim, out, stride);
}

void WidenRows(std::span<const std::byte* const> rows, size_t dim, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(WidenRowsLoop)(rows, dim, out);
}

void NarrowFloats(const std::byte* floats, size_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(NarrowLoop)(floats, count, out);
}

float MaxMagnitude(std::span<const std::byte* const> rows, size_t dim) {
  return HWY_DYNAMIC_DISPATCH(MaxMagnitudeOfRows)(rows, dim);
}

float MaxMagnitude(const std::byte* values, size_t count) {
  return HWY_DYNAMIC_DISPATCH(MaxMagnitudeLoop)(values, count);
}

}  // namespace embank
#endif
