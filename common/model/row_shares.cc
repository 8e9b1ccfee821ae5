#include "common/model/row_shares.h"

#include <utility>

#include <absl/strings/str_cat.h>

namespace embank {

absl::Status RowShares::Check() const {
  if (least() > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("max_rows is shared among the cluster's ", partitions_,
                   " partitions, so it must be at least ", partitions_, ", not ", max_rows_));
}

absl::Status RowShares::CheckWrite(std::span<const size_t> rows) const {
  for (uint32_t partition = 0; partition < rows.size(); ++partition) {
    if (std::cmp_less_equal(rows[partition], Of(partition))) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the write names ", rows[partition], " rows of partition ", partition, ", whose share of ",
        "max_rows=", max_rows_, " is ", Of(partition), "; raise max_rows, or write fewer at once"));
  }
  return absl::OkStatus();
}

}  // namespace embank
