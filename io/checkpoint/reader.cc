#include "io/checkpoint/reader.h"

#include <fcntl.h>

#include <future>

#include <absl/strings/str_cat.h>
#include <embank/files.h>

#include "common/base/pages.h"
#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/base/checksum.h"
#include "io/checkpoint/directory.h"

namespace embank::io {

absl::StatusOr<RowBlock> ParseBlock(const TableSpec& spec, int64_t rows,
                                    std::span<std::byte> bytes) {
  constexpr size_t kStart = safetensors::kLengthBytes;
  const uint64_t length = bytes.size() < kStart ? UINT64_MAX : Load<uint64_t>(bytes.data(), 0);
  if (length > safetensors::kMostHeaderBytes || kStart + length > bytes.size())
    return absl::DataLossError("it has no safetensors header");
  const absl::StatusOr<safetensors::Header> header =
      safetensors::Parse({reinterpret_cast<const char*>(bytes.data()) + kStart, length});
  if (!header.ok()) return absl::DataLossError(header.status().message());
  const std::span<std::byte> data = bytes.subspan(kStart + length);
  RowBlock block(spec);
  block.rows = rows;
  for (RowBlock::Column& column : block.columns()) {
    const safetensors::Tensor wanted = block.TensorOf(column);
    const safetensors::Tensor* found = header->Find(wanted.name);
    if (found == nullptr || found->dtype != wanted.dtype || found->shape != wanted.shape ||
        found->begin > std::ssize(data) - found->bytes) {
      return absl::DataLossError(
          absl::StrCat("its tensor ", Quote(wanted.name), " is not what the manifest calls for"));
    }
    column.data = data.data() + found->begin;
  }
  for (size_t row = 0; spec.grow && spec.rows != kAnyKey && row < block.rows; ++row) {
    if (block.Id(row) < 0 || block.Id(row) >= spec.rows)
      return absl::DataLossError(absl::StrCat("its ID ", block.Id(row), " is out of range"));
  }
  return block;
}

absl::StatusOr<CheckpointReader> CheckpointReader::Open(const Path& directory) {
  EMBANK_ASSIGN_OR_RETURN(FolderLock lock, LockFolder(directory, Use::kRead));
  absl::StatusOr<Manifest> manifest = ReadManifest(directory);
  if (absl::IsNotFound(manifest.status())) {
    const std::optional<Path> inner = LatestCheckpoint(directory).value_or(std::nullopt);
    return About(inner ? "this folder is no checkpoint, but holds " + Quote(inner->string())
                       : "there is no checkpoint",
                 manifest.status());
  }
  EMBANK_RETURN_IF_ERROR(manifest.status());
  EMBANK_RETURN_IF_ERROR(CheckComplete(directory, *manifest));
  return CheckpointReader(directory, std::move(lock), *std::move(manifest));
}

absl::Status CheckpointReader::ReadWhole(const SavedFile& file, std::span<std::byte> out) const {
  const Path path = directory_ / file.name;
  EMBANK_ASSIGN_OR_RETURN(const Descriptor opened, io::Open(path, O_RDONLY));
  EMBANK_RETURN_IF_ERROR(ReadAt(opened, path, 0, out));
  if (Checksum({out}) == file.checksum) return absl::OkStatus();
  return absl::DataLossError(Quote(path.string()) + " is damaged: its checksum does not match");
}

absl::StatusOr<std::string> CheckpointReader::ReadExtra() const {
  std::string extra(manifest_.extra.bytes, 0);
  EMBANK_RETURN_IF_ERROR(ReadWhole(manifest_.extra, std::as_writable_bytes(std::span(extra))));
  return extra;
}

// Reads one file while the one before it is visited.
absl::Status CheckpointReader::ForEachBlock(
    const SavedTable& table, absl::FunctionRef<absl::Status(const RowBlock&)> visit) const {
  EMBANK_ASSIGN_OR_RETURN(const Pages memory, MapPages(2 * kMostDataFileBytes));
  const auto read = [&](size_t index) -> absl::StatusOr<RowBlock> {
    const SavedFile& file = table.files[index];
    const std::span<std::byte> bytes(memory.get() + index % 2 * kMostDataFileBytes, file.bytes);
    EMBANK_RETURN_IF_ERROR(ReadWhole(file, bytes));
    absl::StatusOr<RowBlock> block = ParseBlock(table.spec, file.rows, bytes);
    EMBANK_RETURN_IF_ERROR(About(Quote((directory_ / file.name).string()), block.status()));
    return block;
  };
  std::future<absl::StatusOr<RowBlock>> next = std::async(std::launch::deferred, read, 0);
  int64_t rows = 0;
  for (size_t index = 0; index < table.files.size(); ++index) {
    std::future<absl::StatusOr<RowBlock>> current = std::exchange(next, {});
    if (index + 1 < table.files.size()) next = std::async(std::launch::async, read, index + 1);
    EMBANK_ASSIGN_OR_RETURN(RowBlock block, current.get());
    block.first_id = std::exchange(rows, rows + static_cast<int64_t>(block.rows));
    EMBANK_RETURN_IF_ERROR(visit(block));
  }
  return absl::OkStatus();
}

}  // namespace embank::io
