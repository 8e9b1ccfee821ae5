#include "common/rows/row_ops.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/base/portable.h"
#include "common/rows/bfloat16.h"
#include "common/rows/prefetch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/rows/row_ops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/cache_control.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace embank::HWY_NAMESPACE {

void SumGroupsLoop(const RowGroups& groups, std::span<const uint32_t> which, size_t dim,
                   std::byte* out, size_t stride) {
  const RowPrefetcher prefetcher(dim * sizeof(float));
  for (size_t i = 0; i < which.size(); ++i) {
    groups.Prefetch(prefetcher, which, i);
    if (i + prefetcher.distance() < which.size())
      prefetcher.Fetch(out + (i + prefetcher.distance()) * stride * sizeof(float));
    groups.Sum(which[i], dim, prefetcher, out + i * stride * sizeof(float));
  }
}

void AddRowsLoop(std::span<const std::byte* const> rows, std::span<const uint32_t> targets,
                 size_t dim, std::byte* out, size_t stride) {
  const RowPrefetcher prefetcher(dim * sizeof(float));
  for (size_t i = 0; i < rows.size(); ++i) {
    prefetcher.Ahead(rows, i);
    const std::byte* const row = rows[i];
    std::byte* const sum = out + targets[i] * stride * sizeof(float);
#pragma omp simd
    for (size_t c = 0; c < dim; ++c) Store(sum, c, Load<float>(sum, c) + Load<float>(row, c));
  }
}

size_t ScatterRowsLoop(std::span<const std::byte* const> rows, std::span<const float> scales,
                       std::span<const uint32_t> targets, size_t begun, size_t dim,
                       std::byte* out) {
  const RowPrefetcher prefetcher(dim * sizeof(float));
  for (size_t i = 0; i < rows.size(); ++i) {
    prefetcher.Ahead(rows, i);
    if (i + prefetcher.distance() < rows.size())
      prefetcher.Fetch(out + targets[i + prefetcher.distance()] * dim * sizeof(float));
    const std::byte* const row = rows[i];
    std::byte* const sum = out + targets[i] * dim * sizeof(float);
    const float scale = scales.empty() ? 1.0F : scales[i];
    if (targets[i] == begun) {  // NOLINT(bugprone-branch-clone): it cannot see into `omp simd`.
      ++begun;
#pragma omp simd
      for (size_t c = 0; c < dim; ++c) Store(sum, c, scale * Load<float>(row, c));
    } else {
#pragma omp simd
      for (size_t c = 0; c < dim; ++c)
        Store(sum, c, Load<float>(sum, c) + scale * Load<float>(row, c));
    }
  }
  return begun;
}

void CopyRowsLoop(std::span<const std::byte* const> from, std::span<std::byte* const> to,
                  size_t dim, Writing writing) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr size_t kLineFloats = 16;
  const hn::CappedTag<float, kLineFloats> tag;
  const RowPrefetcher prefetcher(dim * sizeof(float));
  const bool may_stream = writing == Writing::kPastTheCache && dim % kLineFloats == 0;
  for (size_t i = 0; i < from.size(); ++i) {
    prefetcher.Ahead(from, i);
    const std::byte* const row = from[i];
    std::byte* const copy = to[i];
    if (may_stream && reinterpret_cast<uintptr_t>(copy) % (kLineFloats * sizeof(float)) == 0) {
      for (size_t c = 0; c < dim; c += hn::Lanes(tag)) {
        alignas(64) std::array<float, kLineFloats> floats;  // The row itself may be unaligned.
        memcpy(floats.data(), row + c * sizeof(float), hn::Lanes(tag) * sizeof(float));
        hn::Stream(hn::Load(tag, floats.data()), tag, reinterpret_cast<float*>(copy) + c);
      }
    } else {
      prefetcher.Ahead(to, i);
#pragma omp simd
      for (size_t c = 0; c < dim; ++c) Store(copy, c, Load<float>(row, c));
    }
  }
  if (may_stream) hwy::FlushStream();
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
HWY_EXPORT(ScatterRowsLoop);
HWY_EXPORT(CopyRowsLoop);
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

size_t ScatterRows(std::span<const std::byte* const> rows, std::span<const float> scales,
                   std::span<const uint32_t> targets, size_t begun, size_t dim, std::byte* out) {
  return HWY_DYNAMIC_DISPATCH(ScatterRowsLoop)(rows, scales, targets, begun, dim, out);
}

void CopyRows(std::span<const std::byte* const> from, std::span<std::byte* const> to, size_t dim,
              Writing writing) {
  HWY_DYNAMIC_DISPATCH(CopyRowsLoop)(from, to, dim, writing);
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
