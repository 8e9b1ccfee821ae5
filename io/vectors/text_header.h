// What the first line and the first column of a text file are, judging by its content.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/vectors/matrix_reader.h"
#include "io/vectors/text_records.h"

namespace embank::io {

// How many of some fields are written in each way.
struct FieldKinds {
  int64_t all = 0;  // Also those that are empty or NaN, which tell nothing.
  int64_t text = 0;
  int64_t whole = 0;
  int64_t fractions = 0;  // Any other numbers.
  int64_t weights = 0;    // The fractions that look like weights.

  void Add(std::string_view field);
};

// What a file's rows are like.
struct RowKinds {
  int64_t width = 0;           // In fields.
  FieldKinds first;            // Of the first column.
  FieldKinds others;           // Of the other columns, in the first rows.
  bool first_repeats = false;  // Whether half of those rows start like an earlier one.
  bool first_counts = true;    // Whether they start with 0, 1, 2 and so on.
  FieldKinds second;           // Of the second column, in those rows.
  std::vector<bool>
      integral;  // For each of the other columns, whether it has only such as 7 or 7.0.

  bool AreFractions() const;
};

// The rows and the dim, if `line` consists of two whole numbers, as word2vec's header does.
std::optional<MatrixShape> ParseCounts(std::string_view line);

// A file's first record, taken as the names of its columns.
class ColumnNames {
 public:
  ColumnNames(std::string_view record, Dialect dialect, int64_t width);

  // Whether they are names and no row, given the rows after them. Nothing if it is ambiguous.
  std::optional<bool> AreHeader(const RowKinds& rows) const;

  // Whether they say that the first column is words, or that it is not.
  std::optional<bool> SayWords() const;

  // Whether the first column is the row numbers that pandas adds, before a column of words.
  bool SayIndex(bool second_is_text) const;

  // Whether the second column is named on its own, and is whole numbers before fractions.
  bool SayIdsAreSecond(const RowKinds& rows) const;

  // After unnamed row numbers, the name of a column that is as likely to be the IDs.
  std::optional<std::string> OtherIds(const RowKinds& rows) const;

  // Among the last `dim`, the one name that breaks a series such as "d0", "d1", "d2".
  std::optional<std::string> OddOne(int64_t dim) const;

  bool HaveNoNumber() const;

 private:
  // pandas and R leave out the name of the words' column where they can.
  bool is_short() const { return std::ssize(names_) == width_ - 1; }
  bool is_full() const { return std::ssize(names_) == width_; }
  std::span<const std::string> from(size_t first) const { return std::span(names_).subspan(first); }
  bool StandsAlone(size_t column) const;
  std::optional<bool> AreNumberedHeader(const RowKinds& rows) const;
  std::optional<bool> ArePickedColumns(const RowKinds& rows) const;

  const int64_t width_;
  std::vector<std::string> names_;
  bool quoted_ = false;
};

// Whether the first column is words, given what a header says. Nothing if it is ambiguous.
std::optional<bool> StartWithWords(const RowKinds& rows, std::optional<bool> header_says);

}  // namespace embank::io
