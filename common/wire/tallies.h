#pragma once

#include <absl/status/statusor.h>

#include "common/rows/row_tally.h"
#include "embank/v1/shard.pb.h"

namespace embank::wire {

v1::StatsReply ToProto(const RowTally& tally);
absl::StatusOr<RowTally> FromProto(const v1::StatsReply& proto);

}  // namespace embank::wire
