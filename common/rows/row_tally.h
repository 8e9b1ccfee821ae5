#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include <embank/queries.h>

#include "common/rows/best_rows.h"

namespace embank {

// What has been counted of some rows. The tallies of different rows add up.
struct RowTally {
  static constexpr size_t kListed = 10;
  // A norm's bucket is its upper bits, which gives 32 to each power of two. Zero has its own.
  static constexpr int kBitsInABucket = 18;
  static constexpr uint32_t kNormBuckets = (0x7f800000 >> kBitsInABucket) + 1;
  static constexpr uint32_t kAgeBuckets = 32;  // An age's is its number of bits.

  int64_t rows = 0;
  int64_t changed = 0;
  int64_t trained = 0;
  int64_t non_finite = 0;
  BestRows non_finite_ids{kListed};  // With equal scores.
  BestRows largest{kListed};
  float least_norm = std::numeric_limits<float>::max();
  double sum_of_norms = 0;
  std::vector<int64_t> norms = std::vector<int64_t>(kNormBuckets);
  std::vector<int64_t> ages = std::vector<int64_t>(kAgeBuckets);

  // A norm that is not finite stands for a row that is not.
  void CountNorm(int64_t id, double norm);
  void CountAge(int32_t age);
  void Add(const RowTally& other);

  TableStats Summary() const;  // Without the step.
};

}  // namespace embank
