#include "common/rows/row_tally.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "common/base/portable.h"

namespace embank {
namespace {

// Where a bucket of norms above zero begins.
double LowestNormIn(size_t bucket) {
  const auto bits = static_cast<uint32_t>(bucket - 1) << RowTally::kBitsInABucket;
  return std::min(BitCast<float>(bits), std::numeric_limits<float>::max());
}

double Percentile(const std::vector<int64_t>& norms, int64_t rows, double share) {
  size_t bucket = 0;
  for (int64_t below = norms[0]; static_cast<double>(below) < share * static_cast<double>(rows);)
    below += norms[++bucket];
  return bucket == 0 ? 0 : (LowestNormIn(bucket) + LowestNormIn(bucket + 1)) / 2;
}

// Each bin is about the same factor wide.
std::vector<Bin> NormHistogram(const std::vector<int64_t>& norms) {
  constexpr size_t kMostBins = 16;
  std::vector<Bin> bins;
  if (norms[0] > 0) bins.push_back({0, 0, norms[0]});
  size_t first = 1;
  size_t end = norms.size();
  while (first < end && norms[first] == 0) ++first;
  while (first < end && norms[end - 1] == 0) --end;
  for (const size_t width = (end - first + kMostBins - 1) / kMostBins; first < end;
       first += width) {
    const size_t next = std::min(first + width, end);
    bins.push_back({LowestNormIn(first), LowestNormIn(next),
                    std::reduce(norms.data() + first, norms.data() + next)});
  }
  return bins;
}

std::vector<Bin> AgeHistogram(const std::vector<int64_t>& ages) {
  std::vector<Bin> bins;
  for (size_t bits = 0; bits < ages.size(); ++bits) {
    const double high = std::ldexp(1, static_cast<int>(bits));
    if (!bins.empty() || ages[bits] > 0) bins.push_back({std::floor(high / 2), high, ages[bits]});
  }
  while (!bins.empty() && bins.back().rows == 0) bins.pop_back();
  return bins;
}

}  // namespace

void RowTally::CountNorm(int64_t id, double norm) {
  ++rows;
  if (!std::isfinite(norm)) {
    ++non_finite;
    return non_finite_ids.Offer({0, id});
  }
  const auto rounded =
      static_cast<float>(std::min<double>(norm, std::numeric_limits<float>::max()));
  largest.Offer({rounded, id});
  least_norm = std::min(least_norm, rounded);
  sum_of_norms += norm;
  ++norms[rounded == 0 ? 0 : (BitCast<uint32_t>(rounded) >> kBitsInABucket) + 1];
}

void RowTally::CountAge(int32_t age) {
  ++ages[std::bit_width(static_cast<uint32_t>(std::max(age, 0)))];
}

void RowTally::Add(const RowTally& other) {
  rows += other.rows;
  changed += other.changed;
  trained += other.trained;
  non_finite += other.non_finite;
  non_finite_ids.OfferAll(other.non_finite_ids);
  largest.OfferAll(other.largest);
  least_norm = std::min(least_norm, other.least_norm);
  sum_of_norms += other.sum_of_norms;
  std::ranges::transform(norms, other.norms, norms.begin(), std::plus());
  std::ranges::transform(ages, other.ages, ages.begin(), std::plus());
}

TableStats RowTally::Summary() const {
  TableStats stats{0, rows, changed, trained, non_finite};
  for (const ScoredRow& row : non_finite_ids.Sorted()) stats.non_finite_ids.push_back(row.id);
  for (const ScoredRow& row : largest.Sorted()) stats.largest.push_back({row.id, row.score});
  stats.ages = AgeHistogram(ages);
  const int64_t finite = std::reduce(norms.begin(), norms.end());
  if (finite <= 0 || stats.largest.empty()) return stats;
  const double most = stats.largest[0].norm;
  const auto percentile = [&](double share) {
    return std::min(std::max<double>(Percentile(norms, finite, share), least_norm), most);
  };
  stats.norms = {
      least_norm, percentile(0.5),     sum_of_norms / static_cast<double>(finite), percentile(0.99),
      most,       NormHistogram(norms)};
  return stats;
}

}  // namespace embank
