#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "server/storage/stored_table.h"

namespace embank {

// Some stored rows, on the host.
struct SweptRows {
  std::span<const int64_t> ids;
  std::span<const uint32_t> steps;  // As in RowList.
  InRows records;
  InRows floats;  // Their weights, aligned.
};

// One pass over the stored rows of some partitions, on all cores. It takes a stripe's lock for a
// moment at a time, and its threads give way to those that answer lookups and writes.
class Sweep {
 public:
  // The caller holds a pass through the gate. The sweep stops early once `has_ended` says so.
  Sweep(StoredTable& table, std::span<const uint32_t> partitions, std::function<bool()> has_ended)
      : table_(table), partitions_(partitions), has_ended_(std::move(has_ended)) {}

  StoredTable& table() const { return table_; }

  // Runs `work` on each of several threads, where it calls Visit once.
  absl::Status Run(absl::FunctionRef<void()> work);

  // Shows `visit` this thread's share of the rows.
  void Visit(absl::FunctionRef<void(const SweptRows&)> visit);

 private:
  StoredTable& table_;
  const std::span<const uint32_t> partitions_;
  const std::function<bool()> has_ended_;
  std::atomic<size_t> next_ = 0;
};

// The sum of the products of two float32 rows, in float64 and from left to right. Each product is
// exact, so every machine gives the same bits.
inline double ExactDot(const std::byte* a, const std::byte* b, size_t dim) {
  double sum = 0;
  for (size_t c = 0; c < dim; ++c) sum += double{Load<float>(a, c)} * Load<float>(b, c);
  return sum;
}

}  // namespace embank
