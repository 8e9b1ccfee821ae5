// The lines of a text file of vectors, and the numbers in them. Nothing here depends on the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "io/base/input.h"

namespace embank::io {

absl::Status SkipByteOrderMark(Input& input);

class Lines {
 public:
  explicit Lines(Input& input, int64_t already_read = 0) : input_(input), number_(already_read) {}

  // The next line that is not blank, without white space at its end; empty at the end of the file.
  // It is valid until the next use of the input. A line ends with LF, CRLF or CR.
  absl::StatusOr<std::string_view> Next();

  // The very next line, with its line break.
  absl::StatusOr<std::string_view> NextAsItIs();

  int64_t number() const { return number_; }  // Of that line, from 1.

 private:
  Input& input_;
  int64_t number_;
};

// Only these separate fields. A no-break space is part of its word.
inline bool IsSeparator(char c) { return c == ' ' || c == '\t'; }

// `text` without any of `characters` at its end.
std::string_view WithoutLast(std::string_view text, std::string_view characters);

// The start of `text`, quoted for a message.
std::string ShowText(std::string_view text);

// Takes the last field off `line`, with the separators before it.
std::string_view TakeLastField(std::string_view& line);

// With a decimal point or a decimal comma, and either kind of minus. It may be NaN or infinite.
std::optional<float> ParseNumber(std::string_view field);

// Only digits, after a sign or none.
bool IsWhole(std::string_view field);

// "66", "2.0" and "10,000" may be words or their ends, but "0.2471" is hardly one.
bool LooksLikeWeight(std::string_view field);

// How many of the last fields of `line` are numbers, leaving one for the word.
int64_t CountNumbers(std::string_view line);

}  // namespace embank::io
