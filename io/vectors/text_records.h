// Records and their fields, as in CSV. A record is a line, unless a quoted field holds line breaks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "io/vectors/text_lines.h"

namespace embank::io {

struct Dialect {
  char separator = ' ';  // A space stands for any run of spaces and tabs.
  // Whether a field may be quoted as in RFC 4180. Any other quote is part of its field.
  bool quotes = true;
};

struct Field {
  std::string_view text;    // Without the spaces and the quotes around it.
  std::string_view padded;  // With both.
  bool quoted = false;

  std::string Unescaped() const;
};

// The fields of a record, without the empty ones at its end.
class Fields {
 public:
  Fields(std::string_view record, Dialect dialect);

  std::optional<Field> Next();

 private:
  bool IsPadding(char c) const { return c == ' ' || (c == '\t' && dialect_.separator != c); }
  size_t EndOfField(size_t from) const;
  std::optional<Field> QuotedField(size_t quote) const;

  Dialect dialect_;
  std::string_view rest_;
};

struct Width {
  int64_t fields = 0;
  int64_t numbers = 0;  // How many of the last fields are numbers, leaving one for the word.
};

Width WidthOf(std::string_view record, Dialect dialect);

// As numpy.savetxt writes a header or a footer. In a file with words, it may be a row.
inline bool IsRemark(std::string_view record) { return record == "#" || record.starts_with("# "); }

class Records {
 public:
  Records(const Input& input, Lines& lines, Dialect dialect)
      : input_(input), lines_(lines), dialect_(dialect) {}

  // The next record that is not blank; empty at the end of the file. It is valid until the next
  // call, or use of the input.
  absl::StatusOr<std::string_view> Next();

  bool has_joined_lines() const { return !joined_.empty(); }  // For any record so far.

 private:
  bool GoesOn(std::string_view line) const;
  absl::StatusOr<std::string_view> JoinFrom(std::string_view line);

  const Input& input_;
  Lines& lines_;
  const Dialect dialect_;
  std::string joined_;
};

}  // namespace embank::io
