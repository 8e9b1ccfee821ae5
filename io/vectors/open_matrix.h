#pragma once

#include <memory>

#include <absl/status/statusor.h>

#include "io/base/system.h"
#include "io/vectors/matrix_reader.h"

namespace embank::io {

// Opens a file in any format that embank imports, and tells the format from the content. A null
// `file_system` is the local one.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenMatrix(
    const std::shared_ptr<FileSystem>& file_system, const Path& path,
    const ReadOptions& options = {});

}  // namespace embank::io
