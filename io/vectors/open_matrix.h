#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "io/base/system.h"
#include "io/vectors/matrix_reader.h"

namespace embank::io {

// Opens a file in any format that embank imports, and tells the format from the content. `tensor`
// picks among those of a safetensors file, or is empty. A null `file_system` is the local one.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenMatrix(
    const std::shared_ptr<FileSystem>& file_system, const Path& path, const std::string& tensor);

}  // namespace embank::io
