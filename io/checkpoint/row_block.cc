#include "io/checkpoint/row_block.h"

#include <algorithm>
#include <cstring>

#include "common/base/buffer.h"
#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/model/spec.h"

namespace embank::io {

// The widest types come first, so that every tensor is aligned.
RowBlock::RowBlock(const TableSpec& spec, Ids ids) : has_ids_(spec.grow || ids == Ids::kAlways) {
  if (has_ids_) columns_.push_back({{safetensors::kIds, "I64", {}, 8}});
  if (spec.grow) columns_.push_back({{"last_step", "U32", {}, 4, RecordBytes(spec)}});
  Optimizer optimizer = spec.optimizer;
  int64_t begin = WeightBytes(spec);
  for (const StateTensor& state : Declare(optimizer).state) {
    std::vector<int64_t> shape;
    if (state.shape == StateTensor::kPerWeight) shape.push_back(spec.dim);
    columns_.push_back({{state.name, "F32", shape, state.RowBytes(spec.dim), begin}});
    begin += state.RowBytes(spec.dim);
  }
  columns_.push_back({safetensors::RowOfWeights(spec.dtype, spec.dim)});
}

void RowBlock::Place(std::span<std::byte> memory) {
  size_t row_bytes = 0;
  for (const Column& column : columns_) row_bytes += column.tensor.bytes;
  capacity_ = memory.size() / row_bytes;
  for (std::byte* next = memory.data(); Column & column : columns_) {
    column.data = next;
    next += capacity_ * column.tensor.bytes;
  }
}

safetensors::Tensor RowBlock::TensorOf(const Column& column) const {
  safetensors::Tensor tensor = column.tensor;
  tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(rows));
  tensor.bytes *= static_cast<int64_t>(rows);
  return tensor;
}

int64_t RowBlock::Id(size_t row) const {
  return has_ids_ ? Load<int64_t>(columns_[0].data, row) : first_id + static_cast<int64_t>(row);
}

void RowBlock::Put(size_t row, int64_t id, const std::byte* record) {
  if (has_ids_) Store(columns_[0].data, row, id);
  for (const auto& [tensor, data] : std::span(columns_).subspan(has_ids_ ? 1 : 0)) {
    memcpy(data + row * tensor.bytes, record + tensor.begin, tensor.bytes);
  }
}

void RowBlock::Get(size_t row, std::byte* record) const {
  for (const auto& [tensor, data] : std::span(columns_).subspan(has_ids_ ? 1 : 0)) {
    memcpy(record + tensor.begin, data + row * tensor.bytes, tensor.bytes);
  }
}

absl::Status RowBlock::ForEachRecord(Visit visit) const {
  size_t bytes = 0;
  for (const Column& column : std::span(columns_).subspan(has_ids_ ? 1 : 0))
    bytes += column.tensor.bytes;
  const size_t most = std::min(rows, (size_t{4} << 20) / (bytes + 64) + 1);
  const Buffer buffer = AllocateBuffer(most * bytes);
  const std::vector<std::byte*> records = RowsAt(buffer.get(), most, bytes);
  for (size_t first = 0; first < rows; first += most) {
    std::vector<int64_t> ids(std::min(most, rows - first));
    for (size_t i = 0; i < ids.size(); ++i) {
      ids[i] = Id(first + i);
      Get(first + i, records[i]);
    }
    EMBANK_RETURN_IF_ERROR(visit(ids, {records.data(), ids.size()}));
  }
  return absl::OkStatus();
}

void RowBlock::KeepOnly(std::span<const uint32_t> kept) {
  for (const auto& [tensor, data] : columns_) {
    for (size_t row = 0; row < kept.size(); ++row) {
      if (kept[row] != row)
        memcpy(data + row * tensor.bytes, data + kept[row] * tensor.bytes, tensor.bytes);
    }
  }
  rows = kept.size();
}

}  // namespace embank::io
