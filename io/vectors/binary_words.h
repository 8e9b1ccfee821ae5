// word2vec's binary format: after the header, each word, a space and its float32 numbers.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "io/vectors/matrix_reader.h"

namespace embank::io {

inline constexpr size_t kLongestWord = size_t{64} << 10;

// Whether the rows after a header are text, judging by the first lines: most end in a number, or
// all have only text behind their words, so that a mistake in the text is reported as one.
bool IsText(std::string_view rows);

// `input` is behind the header, which ends `lines_read` lines into the file.
std::unique_ptr<MatrixReader> ReadBinaryWords(Input input, int64_t lines_read, MatrixShape shape);

}  // namespace embank::io
