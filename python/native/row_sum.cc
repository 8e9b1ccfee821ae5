#include "python/native/row_sum.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "client/batch/plan_slot.h"
#include "common/rows/merged_rows.h"
#include "common/rows/row_ops.h"
#include "common/threads/parallel.h"
#include "embank/limits.h"

namespace embank::python {

void RowSum::ReserveMore(size_t count) {
  if (ids_.size() + count > kMaxBatchIds)
    throw std::invalid_argument("a step takes fewer than 2^31 IDs");
  if (!ids_.empty()) return;  // Later terms leave it to the vectors, which grow by more.
  ids_.reserve(count);
  rows_.reserve(count);
}

RowSum::Result RowSum::Sum(size_t dim, const std::optional<IdPlan>& plan) const {
  const size_t row_bytes = dim * sizeof(float);
  const auto distinct = internal::Deduplicate(ids_, plan);
  const Deduped& deduped = distinct->deduped;
  Result result{deduped.ids, AllocateBuffer(deduped.ids.size() * row_bytes)};
  result.distinct = distinct;
  // Reading the rows in their own order is faster, but only one thread can do it.
  if (ids_.size() * row_bytes <= size_t{2} << 20) {
    ScatterRows(rows_, scales_, deduped.inverse, 0, dim, result.values.get());
    result.largest = MaxMagnitude(result.values.get(), deduped.ids.size() * dim);
    return result;
  }

  const MergedRows merged(deduped, distinct->repeats, rows_, scales_, dim, Merge::kSum);
  std::vector<uint32_t> all(deduped.ids.size());
  std::iota(all.begin(), all.end(), 0);
  const size_t block = BlockRows(row_bytes);
  std::vector<float> largest((all.size() + block - 1) / block);
  ParallelTry(largest.size(), rows_.size() * row_bytes, [&](size_t i) {
    const size_t count = std::min(block, all.size() - i * block);
    std::byte* const out = result.values.get() + i * block * row_bytes;
    merged.Write(std::span(all).subspan(i * block, count), out);
    largest[i] = MaxMagnitude(out, count * dim);
    return absl::OkStatus();
  }).IgnoreError();
  result.largest = MaxMagnitude(largest);
  return result;
}

}  // namespace embank::python
