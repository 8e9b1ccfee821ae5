#pragma once

#include <memory>

#include "io/vectors/matrix_reader.h"

namespace embank::io {

// Reads word2vec text or binary, fastText's .vec, or GloVe, which is text without a header.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenWordVectors(Input input);

}  // namespace embank::io
