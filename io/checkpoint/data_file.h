// The safetensors files of a checkpoint: those with rows, and those with only IDs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "io/base/system.h"
#include "io/checkpoint/row_block.h"

namespace embank::io {

// A file to be written. It does not own the tensors' memory.
struct FileContents {
  std::string header;
  std::vector<Bytes> tensors;
};

enum class Stored {
  kWhole,  // With the IDs, if the table grows.
  kDelta,  // Without them: they have a file of their own.
};

FileContents ComposeRows(const TableSpec& spec, const RowBlock& block, Stored stored);
FileContents ComposeIds(const TableSpec& spec, Bytes ids);

// The rows in a file's `bytes`, which should be `rows` of a table with `spec`. For a delta, the
// block has a column for the IDs, without data yet. Errors are DATA_LOSS.
absl::StatusOr<RowBlock> ParseBlock(const TableSpec& spec, int64_t rows, Stored stored,
                                    std::span<std::byte> bytes);

absl::StatusOr<std::vector<int64_t>> ParseIds(const TableSpec& spec, int64_t rows,
                                              std::span<std::byte> bytes);

}  // namespace embank::io
