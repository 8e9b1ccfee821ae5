#include "io/checkpoint/row_block.h"

#include <cstring>

#include "common/base/overloaded.h"
#include "common/base/portable.h"
#include "common/model/spec.h"

namespace embank::io {

// The widest types come first, so that every tensor is aligned.
RowBlock::RowBlock(const TableSpec& spec) : has_ids_(spec.grow) {
  const int64_t state = WeightBytes(spec);
  const auto floats = [&](const char* name, int64_t begin) {
    columns_.push_back({{name, "F32", {spec.dim}, 4 * spec.dim, begin}});
  };
  if (has_ids_) {
    columns_.push_back({{safetensors::kIds, "I64", {}, 8}});
    columns_.push_back({{"last_step", "U32", {}, 4, RecordBytes(spec)}});
  }
  std::visit(Overloaded{[](const SGD&) {}, [&](const Adagrad&) { floats("sum", state); },
                        [&](const RowWiseAdagrad&) {
                          columns_.push_back({{"sum", "F32", {}, 4, state}});
                        },
                        [&](const SparseAdam&) {
                          floats("exp_avg", state);
                          floats("exp_avg_sq", state + 4 * spec.dim);
                        }},
             spec.optimizer);
  columns_.push_back({{safetensors::kWeights,
                       spec.dtype == DType::kFloat32 ? "F32" : "BF16",
                       {spec.dim},
                       state,
                       0}});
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

}  // namespace embank::io
