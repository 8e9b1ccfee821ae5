// Which of a checkpoint's tables a restore takes, and what they become.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/files.h>

#include "io/checkpoint/manifest.h"
#include "io/checkpoint/row_block.h"

namespace embank::internal {

struct RestoredTable {
  const io::SavedTable* saved;  // Null for one that only waits for a later restore.
  TableSpec spec;               // In the cluster. It is resolved.
  int64_t step = 0;
  std::vector<int64_t> counted = {};  // A growing table's rows in each partition, once it is known.

  int64_t RowsIn(uint32_t partition, uint32_t partitions) const;
  int64_t StoredRows() const;  // Once they are counted. Under max_rows it may not take them all.
};

absl::StatusOr<std::vector<RestoredTable>> ChooseRestoredTables(const io::Manifest& manifest,
                                                                const RestoreOptions& options);

// Fails unless a table with the settings `into` can take the rows that were saved.
absl::Status CheckTakes(const TableSpec& into, const TableSpec& saved, bool weights_only);

}  // namespace embank::internal
