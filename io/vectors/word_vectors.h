#pragma once

#include <memory>

#include "io/vectors/matrix_reader.h"

namespace embank::io {

// Reads word2vec's binary format, or text: word2vec, fastText's .vec, GloVe, CSV, TSV or a plain
// matrix.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenWordVectors(Input input,
                                                              const ReadOptions& options);

}  // namespace embank::io
