// A model in several safetensors files, whose model.safetensors.index.json says which has what.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "io/base/input.h"
#include "io/vectors/matrix_reader.h"

namespace embank::io {

// Whether it starts with a brace, a key and a colon. A brace alone may be a word.
bool StartsLikeJson(std::string_view start);

// Reads the tensor called `name`, and opens only the file that has it. If the name is empty, only
// one tensor of all the files may be fit to be a table.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenModelIndex(Input index, const std::string& name);

}  // namespace embank::io
