// Readers of the formats that hold a matrix as one array of binary numbers.
#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "io/base/input.h"
#include "io/base/safetensors.h"
#include "io/vectors/matrix_reader.h"

namespace embank::io {

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenNpy(Input input);

absl::StatusOr<safetensors::Header> ReadSafetensorsHeader(Input& input);

// The tensor called `name`, or without a name the only one that could be a table.
absl::StatusOr<const safetensors::Tensor*> PickTensor(const Input& input,
                                                      const safetensors::Header& header,
                                                      const std::string& name);

// Reads the tensor called `name`. If that is empty, only one tensor may be fit to be a table.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenSafetensors(Input input, const std::string& name);

}  // namespace embank::io
