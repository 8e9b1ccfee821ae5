// An exact search of one shard's rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/queries.h>

#include "common/rows/best_rows.h"
#include "server/queries/sweep.h"

namespace embank {

struct Search {
  size_t k;
  Metric metric;
  std::vector<float> queries;  // At least one, and all finite.
  // For each query.
  std::vector<std::vector<int64_t>> excluded;  // In ascending order.
  std::vector<float> floors;                   // A lower score is of no use.
};

// Each query's best rows. It passes over rows that are not finite.
absl::StatusOr<std::vector<BestRows>> FindNearest(Sweep& sweep, const Search& search);

}  // namespace embank
