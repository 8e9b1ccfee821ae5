#include "common/rows/merged_rows.h"

#include <cmath>
#include <numeric>

#include <absl/strings/str_cat.h>

#include "common/rows/row_ops.h"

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

MergedRows::MergedRows(const Deduped& deduped, const Repeats& repeats,
                       std::span<const std::byte* const> rows, std::span<const float> scales,
                       size_t dim, Merge merge)
    : ids_(deduped.ids),
      dim_(dim),
      last_(merge == Merge::kSum ? Repeats() : LastOfEach(deduped)),
      repeats_(merge == Merge::kSum ? repeats : last_),
      rows_(repeats_.positions.size()),
      scales_(scales.empty() ? 0 : rows_.size()) {
  for (size_t i = 0; i < rows_.size(); ++i) rows_[i] = rows[repeats_.positions[i]];
  for (size_t i = 0; i < scales_.size(); ++i) scales_[i] = scales[repeats_.positions[i]];
}

void MergedRows::Write(std::span<const uint32_t> which, std::byte* out) const {
  SumGroups({repeats_.starts, rows_, scales_}, which, dim_, out);
}

absl::Status MergedRows::Check(std::span<const uint32_t> which, const std::byte* out) const {
  const size_t row_bytes = dim_ * sizeof(float);
  if (std::isfinite(MaxMagnitude(out, which.size() * dim_))) return absl::OkStatus();

  size_t bad = 0;
  while (std::isfinite(MaxMagnitude(out + bad * row_bytes, dim_))) ++bad;
  return absl::InvalidArgumentError(absl::StrCat("the gradients of ID ", ids_[which[bad]],
                                                 ", first at position ", repeats_.Of(which[bad])[0],
                                                 ", sum to infinity"));
}

}  // namespace embank
