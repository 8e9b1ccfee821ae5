#include "common/merged_rows.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include <absl/strings/str_cat.h>

#include "common/parallel.h"
#include "common/row_ops.h"

namespace embank {
namespace {

Repeats LastOfEach(const Deduped& deduped) {
  Repeats last{std::vector<uint32_t>(deduped.ids.size() + 1),
               std::vector<uint32_t>(deduped.ids.size())};
  std::iota(last.starts.begin(), last.starts.end(), 0);
  for (uint32_t position = 0; position < deduped.inverse.size(); ++position) {
    last.positions[deduped.inverse[position]] = position;
  }
  return last;
}

}  // namespace

MergedRows::MergedRows(const Deduped& deduped, std::span<const std::byte* const> rows,
                       std::span<const float> scales, size_t dim, Merge merge)
    : ids_(deduped.ids),
      dim_(dim),
      repeats_(merge == Merge::kSum ? GroupRepeats(deduped) : LastOfEach(deduped)),
      rows_(repeats_.positions.size()),
      scales_(scales.empty() ? 0 : rows_.size()) {
  for (size_t i = 0; i < rows_.size(); ++i) rows_[i] = rows[repeats_.positions[i]];
  for (size_t i = 0; i < scales_.size(); ++i) scales_[i] = scales[repeats_.positions[i]];
}

absl::Status MergedRows::Write(std::span<const uint32_t> which, std::byte* out) const {
  // Each block is checked while it is still in cache.
  constexpr size_t kBlockFloats = 16384;
  const size_t block_rows = std::max<size_t>(kBlockFloats / dim_, 1);
  const size_t row_bytes = dim_ * sizeof(float);
  std::atomic<bool> finite = true;
  ParallelFor(which.size(), row_bytes, [&](size_t begin, size_t end) {
    for (; begin < end; begin += block_rows) {
      const auto block = which.subspan(begin, std::min(block_rows, end - begin));
      std::byte* const sums = out + begin * row_bytes;
      SumGroups({repeats_.starts, rows_, scales_}, block, dim_, sums);
      if (!std::isfinite(MaxMagnitude(sums, block.size() * dim_))) finite = false;
    }
  });
  if (finite) return absl::OkStatus();

  size_t bad = 0;
  while (std::isfinite(MaxMagnitude(out + bad * row_bytes, dim_))) ++bad;
  return absl::InvalidArgumentError(absl::StrCat("the gradients of ID ", ids_[which[bad]],
                                                 ", first at position ", repeats_.Of(which[bad])[0],
                                                 ", sum to infinity"));
}

}  // namespace embank
