#include "server/kernels/cpu/screen.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "common/base/portable.h"
#include "common/rows/prefetch.h"
#include "common/rows/row_ops.h"

// clang-format off
// An array cannot hold vectors whose size is known only at run time.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/kernels/cpu/screen.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace embank::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, UnitQueries::kGroup>;
using Vector = hn::Vec<Tag>;

constexpr size_t kLanes = hn::MaxLanes(Tag());
// A tile's sums fill most of the registers, and a block's rows half of the first cache.
constexpr size_t kTileRows = 6;
constexpr size_t kTileVectors = kLanes == 16 ? 4 : 2;
constexpr size_t kBlockRows = 8 * kTileRows;
constexpr size_t kFewQueries = 4;

HWY_INLINE float Dot(const std::byte* a, const std::byte* b, size_t dim) {
  const auto load = [](const std::byte* row, size_t c) {
    return hn::LoadU(Tag(), reinterpret_cast<const float*>(row) + c);
  };
  Vector even = hn::Zero(Tag());
  Vector odd = even;
  size_t c = 0;
  for (; c + 2 * kLanes <= dim; c += 2 * kLanes) {
    even = hn::MulAdd(load(a, c), load(b, c), even);
    odd = hn::MulAdd(load(a, c + kLanes), load(b, c + kLanes), odd);
  }
  if (c + kLanes <= dim) {
    even = hn::MulAdd(load(a, c), load(b, c), even);
    c += kLanes;
  }
  float sum = hn::GetLane(hn::SumOfLanes(Tag(), hn::Add(even, odd)));
  for (; c < dim; ++c) sum += Load<float>(a, c) * Load<float>(b, c);
  return sum;
}

// What turns a row's sum of products into a bound: sum * factor + margin.
struct Bound {
  float factor = 0;
  float margin = -std::numeric_limits<float>::infinity();
  bool counts = false;
};

HWY_INLINE Bound BoundOf(const UnitQueries& queries, InRows rows, size_t i, const Sifter& sifter) {
  const float norm = std::sqrt(Dot(rows[i], rows[i], queries.dim));
  if (!(norm > 1e-15F && norm < 1e18F)) {
    if (MaxMagnitude(rows[i], queries.dim) != 0)
      return {0, std::numeric_limits<float>::infinity(), true};
    sifter.zeros(i);
    return {};
  }
  const float g = static_cast<float>(queries.dim + 8) * 0x1p-24F;
  return queries.metric == Metric::kDot ? Bound{1, 2 * g * norm, true}
                                        : Bound{1 / norm, 3 * g, true};
}

void ScreenRowByRow(const UnitQueries& queries, InRows rows, const Sifter& sifter) {
  const RowPrefetcher prefetcher(queries.dim * sizeof(float));
  for (size_t i = 0; i < rows.size(); ++i) {
    prefetcher.Ahead(rows, i);
    const Bound bound = BoundOf(queries, rows, i, sifter);
    for (size_t q = 0; bound.counts && q < queries.count; ++q) {
      const auto* const query = reinterpret_cast<const std::byte*>(&queries.rows[q * queries.dim]);
      if (!(Dot(query, rows[i], queries.dim) * bound.factor + bound.margin < sifter.bars[q]))
        sifter.pass(i, q);
    }
  }
}

// kTileRows rows from `first`, against kVectors x kLanes queries from `query`.
template <size_t kVectors>
HWY_NOINLINE void ScreenTile(const UnitQueries& queries, size_t query, InRows rows, size_t first,
                             const Bound* bounds, const Sifter& sifter) {
  constexpr size_t kGroup = UnitQueries::kGroup;
  std::array<const float*, kVectors> columns;
  for (size_t v = 0, q = query; v < kVectors; ++v, q += kLanes)
    columns[v] = &queries.columns[q / kGroup * kGroup * queries.dim + q % kGroup];
  std::array<const std::byte*, kTileRows> own;
  for (size_t r = 0; r < kTileRows; ++r) own[r] = rows[std::min(first + r, rows.size() - 1)];
  std::array<Vector, kTileRows * kVectors> sums;
  sums.fill(hn::Zero(Tag()));
  for (size_t c = 0; c < queries.dim; ++c) {
#pragma GCC unroll 6
    for (size_t r = 0; r < kTileRows; ++r) {
      const Vector weight = hn::Set(Tag(), Load<float>(own[r], c));
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) {
        Vector& sum = sums[r * kVectors + v];
        sum = hn::MulAdd(weight, hn::LoadU(Tag(), columns[v] + c * kGroup), sum);
      }
    }
  }

  std::array<float, kTileRows * kVectors * kLanes> highest;
  uint32_t reaching = 0;  // A bit for each vector.
#pragma GCC unroll 24
  for (size_t i = 0; i < sums.size(); ++i) {
    const Bound& bound = bounds[i / kVectors];
    const Vector high =
        hn::MulAdd(sums[i], hn::Set(Tag(), bound.factor), hn::Set(Tag(), bound.margin));
    const Vector bars = hn::LoadU(Tag(), &sifter.bars[query + i % kVectors * kLanes]);
    if (HWY_LIKELY(hn::AllTrue(Tag(), hn::Lt(high, bars)))) continue;
    hn::StoreU(high, Tag(), &highest[i * kLanes]);
    reaching |= 1U << i;
  }
  for (size_t i = 0; reaching != 0; ++i, reaching >>= 1) {
    if ((reaching & 1) == 0 || !bounds[i / kVectors].counts) continue;
    const size_t begin = query + i % kVectors * kLanes;
    for (size_t q = begin; q < std::min(begin + kLanes, queries.count); ++q) {
      if (!(highest[i * kLanes + q - begin] < sifter.bars[q])) sifter.pass(first + i / kVectors, q);
    }
  }
}

void ScreenInTiles(const UnitQueries& queries, InRows rows, const Sifter& sifter) {
  const RowPrefetcher prefetcher(queries.dim * sizeof(float));
  for (size_t begin = 0; begin < rows.size(); begin += kBlockRows) {
    const size_t end = std::min(begin + kBlockRows, rows.size());
    std::array<Bound, kBlockRows> bounds;
    for (size_t i = begin; i < end; ++i) bounds[i - begin] = BoundOf(queries, rows, i, sifter);
    size_t fetched = end;  // The next block comes from memory meanwhile.
    for (size_t query = 0; query < queries.count;) {
      const bool is_wide = queries.count - query > (kTileVectors - 1) * kLanes;
      for (size_t first = begin; first < end; first += kTileRows) {
        const size_t due = std::min({fetched + kTileRows, end + kBlockRows, rows.size()});
        while (fetched < due) prefetcher.Fetch(rows[fetched++]);
        (is_wide ? ScreenTile<kTileVectors> : ScreenTile<1>)(queries, query, rows, first,
                                                             &bounds[first - begin], sifter);
      }
      query += is_wide ? kTileVectors * kLanes : kLanes;
    }
  }
}

}  // namespace

void ScreenRows(const UnitQueries& queries, InRows rows, const Sifter& sifter) {
  (queries.count <= kFewQueries ? ScreenRowByRow : ScreenInTiles)(queries, rows, sifter);
}

}  // namespace embank::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embank::cpu {

HWY_EXPORT(ScreenRows);

UnitQueries::UnitQueries(std::span<const float> queries, std::span<const double> norms,
                         Metric metric)
    : count(norms.size()),
      dim(queries.size() / count),
      metric(metric),
      rows(queries.size()),
      columns((count + kGroup - 1) / kGroup * kGroup * dim) {
  for (size_t q = 0; q < count; ++q) {
    for (size_t c = 0; norms[q] > 0 && c < dim; ++c) {
      rows[q * dim + c] = static_cast<float>(queries[q * dim + c] / norms[q]);
      columns[(q / kGroup * dim + c) * kGroup + q % kGroup] = rows[q * dim + c];
    }
  }
}

void Screen(const UnitQueries& queries, InRows rows, const Sifter& sifter) {
  HWY_DYNAMIC_DISPATCH(ScreenRows)(queries, rows, sifter);
}

}  // namespace embank::cpu
#endif
