#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <embank/table_spec.h>

#include "common/rows/codec.h"
#include "io/base/safetensors.h"

namespace embank::io {

// The rows of one checkpoint file, with their optimizer state, as a tensor for each part of a
// record. A record is as WholeRecordBytes describes it. It does not own the memory.
class RowBlock {
 public:
  struct Column {
    // For one row: it lacks the first size, and `begin` is within a record.
    safetensors::Tensor tensor;
    std::byte* data = nullptr;
  };

  enum class Ids { kIfItGrows, kAlways };

  // Its columns have no data yet. If it has IDs, they are the first, and are not in a record.
  explicit RowBlock(const TableSpec& spec, Ids ids = Ids::kIfItGrows);

  // Lays the columns out in `memory`, which holds at least one row.
  void Place(std::span<std::byte> memory);

  std::vector<Column>& columns() { return columns_; }
  const std::vector<Column>& columns() const { return columns_; }
  size_t capacity() const { return capacity_; }  // After Place.
  bool has_ids() const { return has_ids_; }      // Otherwise they follow each other from first_id.

  // The tensor of `column` for all the rows.
  safetensors::Tensor TensorOf(const Column& column) const;

  int64_t Id(size_t row) const;
  void Put(size_t row, int64_t id, const std::byte* record);
  void Get(size_t row, std::byte* record) const;

  // Shows `visit` the rows' IDs and whole records, some at a time.
  using Visit = absl::FunctionRef<absl::Status(std::span<const int64_t>, InRows)>;
  absl::Status ForEachRecord(Visit visit) const;

  // Drops the other rows, and closes the gaps. It needs IDs, and `kept` in rising order.
  void KeepOnly(std::span<const uint32_t> kept);

  size_t rows = 0;
  int64_t first_id = 0;  // Unless it has IDs.

 private:
  bool has_ids_;
  std::vector<Column> columns_;
  size_t capacity_ = 0;
};

}  // namespace embank::io
