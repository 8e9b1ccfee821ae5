#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "common/rows/codec.h"

namespace embank {

// Makes one table's whole records from those of another with the same dim.
class RecordConverter {
 public:
  // What goes along with the weights.
  struct Kept {
    bool state = false;  // The optimizers are then of one kind. Otherwise it starts afresh.
    bool ages = false;   // Where the rows have any. Otherwise they count as written in `step`.
    int64_t step = 0;
    int64_t steps_back = 0;  // How far the ages' steps move back. They may go below 0.

    // For a table that starts at step 0, from one at `old_step`. With max_rows its rows stay as old
    // as they were, since that decides which of them go.
    static Kept Afresh(const TableSpec& to, int64_t old_step) {
      return {.ages = to.max_rows != 0, .steps_back = old_step};
    }
  };

  RecordConverter(const TableSpec& from, const TableSpec& to, Kept kept);

  // The results last until the next call. It fails as CheckStorable does.
  absl::StatusOr<InRows> Convert(std::span<const int64_t> ids, InRows in);

 private:
  const TableSpec from_;
  const TableSpec to_;
  const Kept kept_;
  std::vector<std::byte> rest_;  // All of a fresh whole record but its weights.
  std::vector<std::byte> memory_;
  std::vector<std::byte*> out_;
};

}  // namespace embank
