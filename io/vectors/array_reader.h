// Readers of the formats that hold a matrix as one array of binary numbers.
#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "io/base/input.h"
#include "io/vectors/matrix_reader.h"

namespace embank::io {

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenNpy(Input input);

// Reads the tensor called `name`. If that is empty, only one tensor may be fit to be a table.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenSafetensors(Input input, const std::string& name);

}  // namespace embank::io
