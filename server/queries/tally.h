#pragma once

#include <cstdint>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "common/rows/row_tally.h"
#include "server/queries/sweep.h"

namespace embank {

// The statistics of one shard's rows. `init` is how they started, and ages count back from `step`.
absl::StatusOr<RowTally> TallyRows(Sweep& sweep, const Initializer& init, int64_t step);

}  // namespace embank
