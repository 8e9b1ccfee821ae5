#include "client/batch/arguments.h"

#include <algorithm>
#include <utility>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/rows/batch_checks.h"

namespace embank::internal {
namespace {

absl::Status CheckBags(const Bags& bags, size_t id_count) {
  if (bags.mode != BagMode::kSum && bags.mode != BagMode::kMean) {
    return absl::InvalidArgumentError("bags need a mode: sum or mean");
  }
  EMBANK_RETURN_IF_ERROR(CheckOffsets(bags.offsets, id_count));
  if (bags.include_last_offset &&
      (bags.offsets.empty() || bags.offsets.back() != static_cast<int64_t>(id_count))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "with include_last_offset, the offsets must end with the number of IDs, ", id_count));
  }
  if (bags.per_sample_weights.empty()) return absl::OkStatus();
  if (bags.mode != BagMode::kSum) {
    return absl::InvalidArgumentError(
        "per_sample_weights need the mode sum; for a weighted mean, normalize the weights");
  }
  if (bags.per_sample_weights.size() != id_count) {
    return absl::InvalidArgumentError(absl::StrCat("there are ", bags.per_sample_weights.size(),
                                                   " per_sample_weights for ", id_count, " IDs"));
  }
  return CheckWeights(bags.per_sample_weights);
}

absl::Status CheckCount(size_t count) {
  if (count <= kMaxBatchIds) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a call takes at most ", kMaxBatchIds, " IDs, and as many bags"));
}

}  // namespace

absl::Status CheckBatchIds(std::span<const int64_t> ids, const TableState& table) {
  EMBANK_RETURN_IF_ERROR(CheckCount(ids.size()));
  return CheckIds(ids, table.entry.spec.rows);
}

absl::Status Target::Check(const char* name, size_t floats) const {
  EMBANK_RETURN_IF_ERROR(CheckCount(std::max(ids.size(), bags ? bags->offsets.size() : 0)));
  if (bags) EMBANK_RETURN_IF_ERROR(CheckBags(*bags, ids.size()));
  const size_t dim = table->dim();
  if (stride != 0 && (std::cmp_less(stride, dim) || stride > kMaxBatchIds)) {
    return absl::InvalidArgumentError(absl::StrCat("the stride must be 0, or from the dim, ", dim,
                                                   ", to ", kMaxBatchIds, ", not ", stride));
  }
  // The array may end anywhere from the last row's end to where another would start.
  const size_t most = rows() * row_stride();
  const size_t least = rows() == 0 ? 0 : most - row_stride() + dim;
  if (floats < least || floats > most) {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected ", least, " floats in ", name, " (",
        Plural(static_cast<int64_t>(rows()), bags ? "bag" : "ID"), " x dim ", dim,
        stride == 0 ? "" : absl::StrCat(", at a stride of ", stride), "), but got ", floats));
  }
  return CheckIds(ids, table->entry.spec.rows);
}

bool Target::NeedsPooling() const {
  if (!bags) return false;
  if (rows() != ids.size() || !weights().empty()) return true;
  int64_t expected = 0;
  return !std::ranges::all_of(offsets(), [&](int64_t offset) { return offset == expected++; });
}

std::span<const int64_t> Target::offsets() const {
  if (!bags) return {};
  return {bags->offsets.data(), bags->offsets.size() - (bags->include_last_offset ? 1 : 0)};
}

std::span<const float> Target::weights() const {
  if (!bags) return {};
  return bags->per_sample_weights;
}

size_t Target::BagSize(size_t bag) const {
  const size_t end = bag + 1 < bags->offsets.size() ? bags->offsets[bag + 1] : ids.size();
  return end - bags->offsets[bag];
}

void Target::TurnSumsIntoMeans(std::span<float> out) const {
  if (!is_mean()) return;
  for (size_t bag = 0; bag < offsets().size(); ++bag) {
    const auto size = static_cast<float>(std::max<size_t>(BagSize(bag), 1));
    for (float& value : out.subspan(bag * row_stride(), table->dim())) value /= size;
  }
}

}  // namespace embank::internal
