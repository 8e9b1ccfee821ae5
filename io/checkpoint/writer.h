#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "io/base/system.h"
#include "io/checkpoint/manifest.h"
#include "io/checkpoint/row_block.h"

namespace embank::io {

struct RecordSource {
  TableSpec spec;
  uint64_t id = 0;
  // Adds the next rows to an empty block: none at the end, and a dense table's in order.
  std::function<absl::Status(RowBlock&)> fill;
  std::function<absl::StatusOr<int64_t>()> step;  // Asked after the last row.
};

// Whatever befalls it, the folder holds the checkpoint that it had or the new one, whole.
absl::StatusOr<Manifest> WriteCheckpoint(const Path& directory,
                                         const std::vector<RecordSource>& tables,
                                         std::string_view extra,
                                         const std::vector<std::string>& shards);

}  // namespace embank::io
