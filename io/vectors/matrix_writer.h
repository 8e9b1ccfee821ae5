// Writes vectors to a file in any format that embank exports, a batch at a time.
#pragma once

#include <functional>
#include <memory>

#include <absl/status/statusor.h>
#include <embank/files.h>

#include "io/vectors/matrix_reader.h"

namespace embank::io {

// By its extension, before any .gz.
absl::StatusOr<FileFormat> FormatOfPath(const Path& path);

inline bool HoldsWords(FileFormat format) {
  return format != FileFormat::kNpy && format != FileFormat::kSafetensors;
}

// Gives `write` all the rows in batches: with their IDs, and their words if the shape has them.
using RowSource =
    std::function<absl::Status(const std::function<absl::Status(const Vectors&)>& write)>;

// The file appears only if all of it was written. A source whose rows have IDs of their own may be
// read twice. A null `file_system` is the local one.
absl::Status WriteMatrix(const std::shared_ptr<FileSystem>& file_system, const Path& path,
                         FileFormat format, const MatrixShape& shape, const RowSource& source);

}  // namespace embank::io
