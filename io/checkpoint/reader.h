#pragma once

#include <span>
#include <string>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "io/base/system.h"
#include "io/checkpoint/directory.h"
#include "io/checkpoint/manifest.h"
#include "io/checkpoint/row_block.h"

namespace embank::io {

// Whatever is damaged is DATA_LOSS, with the name of the file.
class CheckpointReader {
 public:
  // Checks the manifest, and that every file is there with its size.
  static absl::StatusOr<CheckpointReader> Open(const Path& directory);

  const Manifest& manifest() const { return manifest_; }

  absl::StatusOr<std::string> ReadExtra() const;

  // Checks each of the table's files whole before `visit` sees its rows.
  absl::Status ForEachBlock(const SavedTable& table,
                            absl::FunctionRef<absl::Status(const RowBlock&)> visit) const;

 private:
  CheckpointReader(Path directory, FolderLock lock, Manifest manifest)
      : directory_(std::move(directory)), lock_(std::move(lock)), manifest_(std::move(manifest)) {}

  absl::Status ReadWhole(const SavedFile& file, std::span<std::byte> out) const;

  Path directory_;
  FolderLock lock_;
  Manifest manifest_;
};

// The rows in a data file's `bytes`, which should be `rows` of a table with `spec`.
absl::StatusOr<RowBlock> ParseBlock(const TableSpec& spec, int64_t rows,
                                    std::span<std::byte> bytes);

}  // namespace embank::io
