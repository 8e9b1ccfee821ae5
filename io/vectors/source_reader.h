#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <embank/files.h>

#include "io/vectors/matrix_reader.h"

namespace embank::io {

// Reads `source`, which must outlive the reader, like a file. Messages name `table`.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenSource(const ImportSource& source,
                                                         const std::string& table);

}  // namespace embank::io
