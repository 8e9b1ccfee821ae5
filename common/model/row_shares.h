// How a table's `max_rows` is shared among the partitions.
#pragma once

#include <cstdint>
#include <span>

#include <absl/status/status.h>
#include <embank/table_spec.h>

namespace embank {

class RowShares {
 public:
  RowShares(const TableSpec& spec, uint32_t partitions)
      : max_rows_(spec.max_rows), partitions_(partitions) {}

  bool is_bounded() const { return max_rows_ != 0; }

  // The most rows that the partition stores.
  int64_t Of(uint32_t partition) const {
    if (!is_bounded()) return INT64_MAX;
    return max_rows_ / partitions_ + (partition < max_rows_ % partitions_ ? 1 : 0);
  }
  int64_t least() const { return Of(partitions_ - 1); }

  // Fails unless every partition can store a row.
  absl::Status Check() const;

  // Fails if a write that names `rows[p]` distinct rows of each partition p exceeds a share.
  absl::Status CheckWrite(std::span<const size_t> rows) const;

 private:
  int64_t max_rows_;
  uint32_t partitions_;
};

}  // namespace embank
