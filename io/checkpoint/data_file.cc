#include "io/checkpoint/data_file.h"

#include <cstring>

#include <absl/strings/str_cat.h>

#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/base/safetensors.h"

namespace embank::io {
namespace {

struct TensorFile {
  safetensors::Header header;
  std::span<std::byte> data;
};

absl::StatusOr<TensorFile> ParseTensorFile(std::span<std::byte> bytes) {
  constexpr size_t kStart = safetensors::kLengthBytes;
  const uint64_t length = bytes.size() < kStart ? UINT64_MAX : Load<uint64_t>(bytes.data(), 0);
  if (length > safetensors::kMostHeaderBytes || kStart + length > bytes.size())
    return absl::DataLossError("it has no safetensors header");
  const absl::StatusOr<safetensors::Header> header =
      safetensors::Parse({reinterpret_cast<const char*>(bytes.data()) + kStart, length});
  if (!header.ok()) return absl::DataLossError(header.status().message());
  return TensorFile{*header, bytes.subspan(kStart + length)};
}

absl::StatusOr<std::byte*> FindTensor(const TensorFile& file, const safetensors::Tensor& wanted) {
  const safetensors::Tensor* found = file.header.Find(wanted.name);
  if (found == nullptr || found->dtype != wanted.dtype || found->shape != wanted.shape ||
      found->begin > std::ssize(file.data) - found->bytes) {
    return absl::DataLossError(
        absl::StrCat("its tensor ", Quote(wanted.name), " is not what the manifest calls for"));
  }
  return file.data.data() + found->begin;
}

safetensors::Tensor TensorOfIds(int64_t count) {
  return {safetensors::kIds, "I64", {count}, count * int64_t{sizeof(int64_t)}};
}

absl::Status CheckSavedIds(const TableSpec& spec, const std::byte* ids, int64_t count) {
  for (int64_t i = 0; spec.rows != kAnyKey && i < count; ++i) {
    const auto id = Load<int64_t>(ids, i);
    if (id < 0 || id >= spec.rows)
      return absl::DataLossError(absl::StrCat("its ID ", id, " is out of range"));
  }
  return absl::OkStatus();
}

}  // namespace

FileContents ComposeRows(const TableSpec& spec, const RowBlock& block, Stored stored) {
  safetensors::Header header;
  header.metadata["table"] = spec.name;
  safetensors::NoteDType(spec.dtype, header);
  if (!block.has_ids()) {
    header.metadata["first_row"] = std::to_string(block.first_id);
  } else if (stored == Stored::kWhole) {
    header.metadata[safetensors::kHasIds] = "true";
  }
  FileContents contents;
  for (size_t i = stored == Stored::kDelta ? 1 : 0; i < block.columns().size(); ++i) {
    const RowBlock::Column& column = block.columns()[i];
    contents.tensors.emplace_back(column.data,
                                  header.tensors.emplace_back(block.TensorOf(column)).bytes);
  }
  contents.header = safetensors::Compose(header);
  return contents;
}

FileContents ComposeIds(const TableSpec& spec, Bytes ids) {
  safetensors::Header header;
  header.metadata["table"] = spec.name;
  header.tensors.push_back(TensorOfIds(static_cast<int64_t>(ids.size() / sizeof(int64_t))));
  return {safetensors::Compose(header), std::vector<Bytes>(1, ids)};
}

absl::StatusOr<RowBlock> ParseBlock(const TableSpec& spec, int64_t rows, Stored stored,
                                    std::span<std::byte> bytes) {
  EMBANK_ASSIGN_OR_RETURN(const TensorFile file, ParseTensorFile(bytes));
  const bool is_delta = stored == Stored::kDelta;
  RowBlock block(spec, is_delta ? RowBlock::Ids::kAlways : RowBlock::Ids::kIfItGrows);
  block.rows = rows;
  for (size_t i = is_delta ? 1 : 0; i < block.columns().size(); ++i) {
    RowBlock::Column& column = block.columns()[i];
    EMBANK_ASSIGN_OR_RETURN(column.data, FindTensor(file, block.TensorOf(column)));
  }
  if (spec.grow && !is_delta)
    EMBANK_RETURN_IF_ERROR(CheckSavedIds(spec, block.columns()[0].data, rows));
  return block;
}

absl::StatusOr<std::vector<int64_t>> ParseIds(const TableSpec& spec, int64_t rows,
                                              std::span<std::byte> bytes) {
  EMBANK_ASSIGN_OR_RETURN(const TensorFile file, ParseTensorFile(bytes));
  EMBANK_ASSIGN_OR_RETURN(const std::byte* const data, FindTensor(file, TensorOfIds(rows)));
  EMBANK_RETURN_IF_ERROR(CheckSavedIds(spec, data, rows));
  std::vector<int64_t> ids(rows);
  if (rows > 0) memcpy(ids.data(), data, ids.size() * sizeof(int64_t));
  return ids;
}

}  // namespace embank::io
