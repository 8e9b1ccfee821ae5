// Finds out how a text file of vectors is laid out, in a first pass over it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "io/vectors/matrix_reader.h"
#include "io/vectors/text_records.h"

namespace embank::io {

struct TextLayout {
  MatrixShape shape;
  Dialect dialect;
  int64_t lines_before = 0;  // The first row: comments and the header.
  bool has_index = false;    // Before the words comes a column that only numbers the rows.
  // As in GloVe, any white space separates the numbers, and all that is before them is the word.
  bool from_the_right = false;
  std::vector<std::string> warnings;
};

// Reads `input` to its end. If it is ambiguous, the error names the option that settles it.
absl::StatusOr<TextLayout> SurveyText(Input& input, const ReadOptions& options);

}  // namespace embank::io
