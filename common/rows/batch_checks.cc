#include "common/rows/batch_checks.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_cat.h>
#include <embank/table_spec.h>

#include "common/base/portable.h"
#include "common/rows/row_ops.h"

namespace embank {
namespace {

const char* NameOfNonFinite(float value) {
  if (std::isnan(value)) return "NaN";
  return value > 0 ? "inf" : "-inf";
}

}  // namespace

absl::Status CheckIds(std::span<const int64_t> ids, int64_t rows) {
  if (rows == kAnyKey) return absl::OkStatus();
  const auto bad = std::find_if(ids.begin(), ids.end(), [rows](int64_t id) {
    return static_cast<uint64_t>(id) >= static_cast<uint64_t>(rows);
  });
  if (bad == ids.end()) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat("ID ", *bad, " at position ", bad - ids.begin(),
                                            " is out of range [0, ", rows, ")"));
}

absl::Status CheckOffsets(std::span<const int64_t> offsets, size_t id_count) {
  if (offsets.empty() && id_count > 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("the offsets describe no bags, but there are ", id_count, " IDs"));
  }
  for (size_t i = 0; i < offsets.size(); ++i) {
    const auto refuse = [&](const auto&... problem) {
      return absl::InvalidArgumentError(
          absl::StrCat("offset ", offsets[i], " at position ", i, problem...));
    };
    if (i == 0 && offsets[i] != 0) return refuse(" must be 0");
    if (i > 0 && offsets[i] < offsets[i - 1]) {
      return refuse(" is below the one before it, ", offsets[i - 1]);
    }
    if (offsets[i] > static_cast<int64_t>(id_count)) {
      return refuse(" is beyond the number of IDs, ", id_count);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckWeights(std::span<const float> weights) {
  const auto bad =
      std::find_if(weights.begin(), weights.end(), [](float w) { return !std::isfinite(w); });
  if (bad == weights.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("per-sample weight ", NameOfNonFinite(*bad),
                                                 " at position ", bad - weights.begin(),
                                                 " is not finite"));
}

absl::Status CheckQueries(std::span<const float> queries, size_t dim) {
  const auto bad = std::ranges::find_if(queries, [](float value) { return !std::isfinite(value); });
  if (bad == queries.end()) return absl::OkStatus();
  const size_t index = bad - queries.begin();
  return absl::InvalidArgumentError(absl::StrCat("value ", NameOfNonFinite(*bad), " in query ",
                                                 index / dim, ", column ", index % dim,
                                                 " is not finite"));
}

absl::StatusOr<float> LargestFinite(std::span<const std::byte* const> rows, size_t dim,
                                    const char* noun, std::span<const int64_t> ids) {
  if (const float largest = MaxMagnitude(rows, dim); std::isfinite(largest)) return largest;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t column = 0; column < dim; ++column) {
      const auto value = Load<float>(rows[row], column);
      if (std::isfinite(value)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(noun, " ", NameOfNonFinite(value), " at position ", row, ", column ", column,
                       ids.empty() ? absl::StrCat(" (bag ", row) : absl::StrCat(" (ID ", ids[row]),
                       ") is not finite"));
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("a ", noun, " changed during the call"));
}

std::vector<uint32_t> BagOfEachPosition(std::span<const int64_t> offsets, size_t id_count) {
  std::vector<uint32_t> bags(id_count);
  for (size_t bag = 0; bag < offsets.size(); ++bag) {
    std::fill(bags.begin() + offsets[bag],
              bag + 1 < offsets.size() ? bags.begin() + offsets[bag + 1] : bags.end(),
              static_cast<uint32_t>(bag));
  }
  return bags;
}

}  // namespace embank
