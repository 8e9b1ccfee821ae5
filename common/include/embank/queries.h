// What the shards compute over all of a table's stored rows: searches and statistics.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace embank {

inline constexpr int64_t kMaxNearest = 10'000;                   // The largest k.
inline constexpr int64_t kMaxNearestResults = int64_t{1} << 26;  // Queries times k, in one call.

enum class Metric { kDot, kCosine };

struct NearestOptions {
  Metric metric = Metric::kDot;
  // For each query, the IDs that it must not find; or empty. One query may have kMaxRequestIds.
  std::vector<std::vector<int64_t>> exclude = {};
};

// For each query in turn, k rows, the best first. If there are fewer, the rest have the ID -1 and
// the score -infinity, which no row has.
struct Neighbours {
  std::vector<int64_t> ids;
  std::vector<float> scores;
};

// How many rows are from `low` up to, but not including, `high`.
struct Bin {
  double low = 0;
  double high = 0;
  int64_t rows = 0;
};

// Of the Euclidean norms of the finite rows. The percentiles are within 2%.
struct NormStats {
  double min = 0;
  double median = 0;
  double mean = 0;
  double p99 = 0;
  double max = 0;
  std::vector<Bin> histogram = {};  // Rows of zeros have a bin of their own, from 0 to 0.
};

struct RowNorm {
  int64_t id = 0;
  double norm = 0;
};

struct TableStats {
  int64_t step = 0;
  int64_t stored_rows = 0;
  int64_t changed_rows = 0;  // Whose weights are not their initial ones.
  // Those whose optimizer state has changed too. Where there is no state, an update cannot be told
  // from an assignment, and this is changed_rows.
  int64_t trained_rows = 0;
  int64_t non_finite_rows = 0;
  std::vector<int64_t> non_finite_ids = {};  // The lowest ten.
  std::optional<NormStats> norms = {};       // If any row is finite.
  std::vector<RowNorm> largest = {};         // Ten, in falling order.
  std::vector<Bin> ages = {};                // In a growing table: steps since a row was written.
};

}  // namespace embank
