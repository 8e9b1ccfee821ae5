// The quick half of a search: it rules out rows that cannot be among a query's best.
//
// It works in float32, in whatever order is fastest, and allows for the rounding. With u a query
// scaled to length 1, a float32 sum of dim products is within g |w| of u . w in any order, where
// g = (dim + 8) / 2^24 (Higham, "Accuracy and Stability of Numerical Algorithms", section 3.1), and
// the row's own norm is within g / 2 of itself. So that sum plus 2 g |w| is above u . w, and its
// quotient with the norm, plus 3 g, is above the cosine. A row whose squares leave the range of
// float32 is never ruled out.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>
#include <embank/queries.h>

#include "common/rows/codec.h"

namespace embank::cpu {

// A search's queries, as the screen wants them.
struct UnitQueries {
  static constexpr size_t kGroup = 16;

  // `norms` has each query's.
  UnitQueries(std::span<const float> queries, std::span<const double> norms, Metric metric);

  size_t count;
  size_t dim;
  Metric metric;
  std::vector<float> rows;     // count x dim
  std::vector<float> columns;  // groups x dim x kGroup
};

struct Sifter {
  // For each query, and then infinity up to a whole group: the least u . w or cosine that is of
  // use. `pass` may raise them.
  std::span<const float> bars;
  absl::FunctionRef<void(size_t row, size_t query)> pass;  // The row may reach the query's bar.
  absl::FunctionRef<void(size_t row)> zeros;               // In place of that, for a row of zeros.
};

void Screen(const UnitQueries& queries, InRows rows, const Sifter& sifter);

}  // namespace embank::cpu
