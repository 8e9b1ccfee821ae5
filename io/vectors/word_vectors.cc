#include "io/vectors/word_vectors.h"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>
#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "io/vectors/binary_words.h"
#include "io/vectors/column_reader.h"
#include "io/vectors/text_header.h"
#include "io/vectors/text_layout.h"
#include "io/vectors/text_lines.h"
#include "io/vectors/word_reader.h"

namespace embank::io {
namespace {

bool IsFraction(std::string_view number) {
  return number.find_first_of(".,") != std::string_view::npos;
}

class TextReader final : public WordReader {
 public:
  using WordReader::WordReader;

  absl::StatusOr<std::vector<std::string>> Finish() override {
    if (like_numbers_ == shape_.rows && shape_.rows > 1) {
      return input_.Refuse("its header says that a row has ", Plural(shape_.dim, "number"),
                           ", but all have more, such as ", ending_in_number_.first);
    }
    EMBANK_ASSIGN_OR_RETURN(std::vector<std::string> warnings, WordReader::Finish());
    Warn(ending_in_number_, " ended in a space and a number, as if the row were too long",
         warnings);
    Warn(holding_weight_, " held what looks like a weight, as if rows had run together", warnings);
    // Where many words hold spaces, they are phrases.
    if (holding_space_.count == 1 || holding_space_.count <= shape_.rows / 3)
      Warn(holding_space_, " held a space, as if the row had a stray word", warnings);
    return warnings;
  }

 private:
  // From the right, because a word may hold spaces.
  absl::StatusOr<std::string_view> ReadRow(std::span<float> row) override {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view line, lines_.Next());
    if (line.empty()) return EndsEarly();
    std::string_view word = line;
    std::string_view field;
    for (int64_t taken = 0; taken < shape_.dim; ++taken) {
      field = TakeLastField(word);
      const std::optional<float> number = ParseNumber(field);
      const bool blank_word = number && taken + 1 == shape_.dim && field.data() != line.data();
      if (word.empty() && !blank_word)
        return Refuse(ShowText(field), " has ", Plural(taken, "number"), ", not ", shape_.dim);
      if (!number) {
        return Refuse(ShowText(field), " is not a number, and a row ends in ",
                      Plural(shape_.dim, "number"));
      }
      row[shape_.dim - 1 - taken] = *number;
    }
    const size_t numbers = field.data() - line.data();
    EMBANK_RETURN_IF_ERROR(CheckDecimalMarks(line.substr(numbers)));
    if (word.empty()) return line.substr(0, numbers - 1);

    word.remove_prefix(word.find_first_not_of(" \t"));
    std::string_view head = word;
    const std::string_view tail = TakeLastField(head);
    if (head.empty()) return word;
    if (!absl::ascii_isdigit(tail.back()) || !ParseNumber(tail)) {
      // Where a tab ends the word, the spaces in it are surely its own.
      if (line[numbers - 1] == ' ' || word.find('\t') != std::string_view::npos) NoteParts(word);
      return word;
    }
    if (LooksLikeWeight(tail))
      return Refuse("it has ", CountNumbers(line), " numbers, not ", shape_.dim);
    Flag(ending_in_number_, word);
    like_numbers_ += IsFraction(tail) == IsFraction(field) ? 1 : 0;
    return word;
  }

  void NoteParts(std::string_view word) {
    bool holds_weight = false;
    for (std::string_view rest = word; !rest.empty();)
      holds_weight = LooksLikeWeight(TakeLastField(rest)) || holds_weight;
    Flag(holds_weight ? holding_weight_ : holding_space_, word);
  }

  FlaggedWords holding_space_;
  FlaggedWords holding_weight_;
  FlaggedWords ending_in_number_;
  // How many of those end in a number that is written like the first of their row.
  int64_t like_numbers_ = 0;
};

// Whether `rows` show that the two whole numbers before them may not be word2vec's header: they
// lack words, or those numbers may be a row or the names of two columns.
bool CastDoubtOn(const MatrixShape& counts, std::string_view rows) {
  rows.remove_prefix(std::min(rows.find_first_not_of("\r\n"), rows.size()));
  const std::string_view line = WithoutLast(rows.substr(0, rows.find_first_of("\r\n")), " \t");
  if (line.empty()) return false;
  if (counts.rows == 0 && counts.dim == 1) return true;
  if (IsSeparator(line.front())) return false;  // Its word is blank.
  const Width width = WidthOf(line, {});
  if (width.fields != width.numbers + 1 || !ParseNumber(Fields(line, {}).Next()->text))
    return false;
  if (width.fields == counts.dim) return true;
  return width.fields == 2 && (counts.dim != 1 || !IsFraction(line));
}

// `input` is behind the header.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenCounted(Input input, int64_t lines_read,
                                                          const MatrixShape& shape, bool is_text) {
  const std::string place = absl::StrCat("line ", lines_read, ": ");
  EMBANK_RETURN_IF_ERROR(CheckShape(input, place, shape, 0, 0));
  // A small table costs nothing, and reading on finds the very line that is wrong.
  if (constexpr int64_t kSmall = 1 << 18; shape.rows > kSmall / shape.dim)
    EMBANK_RETURN_IF_ERROR(CheckShape(input, place, shape, is_text ? 2 : sizeof(float), 1));
  if (is_text) return std::make_unique<TextReader>(std::move(input), lines_read, shape);
  return ReadBinaryWords(std::move(input), lines_read, shape);
}

absl::StatusOr<Input> TextAfter(const Input& input, int64_t line_count) {
  EMBANK_ASSIGN_OR_RETURN(Input again, input.Reopen());
  EMBANK_RETURN_IF_ERROR(SkipByteOrderMark(again));
  Lines lines(again);
  for (int64_t i = 0; i < line_count; ++i) EMBANK_RETURN_IF_ERROR(lines.NextAsItIs().status());
  return again;
}

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenSurveyed(const Input& input,
                                                           const ReadOptions& options) {
  EMBANK_ASSIGN_OR_RETURN(Input whole, TextAfter(input, 0));
  EMBANK_ASSIGN_OR_RETURN(TextLayout layout, SurveyText(whole, options));
  EMBANK_ASSIGN_OR_RETURN(Input rows, TextAfter(input, layout.lines_before));
  if (!layout.from_the_right) return ReadColumns(std::move(rows), std::move(layout));
  return std::make_unique<TextReader>(std::move(rows), layout.lines_before, layout.shape,
                                      std::move(layout.warnings));
}

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenWordVectors(Input input,
                                                              const ReadOptions& options) {
  EMBANK_RETURN_IF_ERROR(SkipByteOrderMark(input));
  Lines lines(input);
  EMBANK_ASSIGN_OR_RETURN(const std::string_view first_line, lines.Next());
  std::optional<MatrixShape> counts = ParseCounts(first_line);
  if (!counts) return OpenSurveyed(input, options);

  EMBANK_ASSIGN_OR_RETURN(const std::string_view rows,
                          input.Peek(kLongestWord + std::min(counts->dim, kMaxDim) * 64));
  const bool is_text = IsText(rows);
  const bool denied = options.header == false || options.has_words == false;
  if (is_text && (denied || CastDoubtOn(*counts, rows))) return OpenSurveyed(input, options);
  counts->has_words = !options.words_are_ids;
  counts->has_ids = options.words_are_ids;
  return OpenCounted(std::move(input), lines.number(), *counts, is_text);
}

}  // namespace embank::io
