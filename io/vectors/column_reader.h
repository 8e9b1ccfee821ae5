#pragma once

#include <memory>

#include "io/vectors/matrix_reader.h"
#include "io/vectors/text_layout.h"

namespace embank::io {

// Reads text whose records all have the same fields: CSV, TSV, or a plain matrix. `input` is at the
// first row.
std::unique_ptr<MatrixReader> ReadColumns(Input input, TextLayout layout);

}  // namespace embank::io
