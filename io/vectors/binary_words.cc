#include "io/vectors/binary_words.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "common/base/status_macros.h"
#include "io/vectors/word_reader.h"

namespace embank::io {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool IsPrintable(std::string_view text) { return IsPrintableUtf8({text.data(), text.size()}); }

class BinaryReader final : public WordReader {
 public:
  using WordReader::WordReader;

 private:
  // Whether the numbers are of a size that weights have. Text that is read as floats, and floats
  // read from the wrong byte, seldom are.
  static bool IsUsual(std::span<const float> row) {
    size_t odd = 0;
    for (float value : row)
      odd += value == 0 || (std::abs(value) > 1e-15F && std::abs(value) < 1e9F) ? 0 : 1;
    return odd == 0;
  }

  std::string Place() const override { return absl::StrCat("row ", rows_read_); }

  absl::StatusOr<std::string_view> ReadRow(std::span<float> row) override {
    const size_t window = kLongestWord + row.size_bytes();
    EMBANK_ASSIGN_OR_RETURN(const std::string_view ahead, input_.Peek(window));
    const size_t start = ahead.find_first_not_of("\r\n");  // The row before may end in a newline.
    size_t end = ahead.find(' ', start);
    if (end == kNotFound || end + 1 + row.size_bytes() > ahead.size())
      return ahead.size() < window ? EndsEarly() : Refuse("its word has no end");
    end += RestOfWord(ahead.substr(end + 1), row);
    memcpy(row.data(), ahead.data() + end + 1, row.size_bytes());
    all_usual_ = all_usual_ && IsUsual(row);
    input_.Consume(end + 1 + row.size_bytes());
    return ahead.substr(start, end - start);
  }

  // The format ends a word at its first space, but gensim also writes words that hold spaces. This
  // is how much of `ahead`, which follows that space, belongs to the word: nothing, unless the row
  // makes no sense there and does after a later space. `row` is scratch.
  size_t RestOfWord(std::string_view ahead, std::span<float> row) const {
    constexpr size_t kLongestRest = 200;
    const auto is_usual = [&](size_t start) {
      memcpy(row.data(), ahead.data() + start, row.size_bytes());
      return IsUsual(row);
    };
    const auto ends_well = [&](size_t start) {
      std::string_view next = ahead.substr(start + row.size_bytes());
      next.remove_prefix(std::min(next.find_first_not_of("\r\n"), next.size()));
      if (rows_read_ + 1 == shape_.rows) return next.empty();
      const std::string_view word = next.substr(0, next.find(' '));
      return !word.empty() && IsPrintable(word);
    };
    const std::string_view text =
        ahead.substr(0, std::min(kLongestRest, ahead.size() - row.size_bytes()));
    for (size_t space = text.find(' '); space != kNotFound && IsPrintable(text.substr(0, space));
         space = text.find(' ', space + 1)) {
      if (ends_well(space + 1) && is_usual(space + 1))
        return ends_well(0) && (!all_usual_ || is_usual(0)) ? 0 : space + 1;
    }
    return 0;
  }

  bool all_usual_ = true;
};

}  // namespace

bool IsText(std::string_view rows) {
  int lines = 0;
  int with_numbers = 0;
  bool printable = true;
  for (absl::string_view untrimmed :
       absl::StrSplit(absl::string_view(rows.data(), rows.size()), absl::ByAnyChar("\r\n"),
                      absl::SkipWhitespace())) {
    const absl::string_view trimmed = absl::StripTrailingAsciiWhitespace(untrimmed);
    std::string_view line(trimmed.data(), trimmed.size());
    with_numbers += CountNumbers(line) > 0 ? 1 : 0;
    // A line without a space may be the rest of a binary row, after a byte that equals a newline.
    do {
      printable = IsPrintable(TakeLastField(line)) && printable;
    } while (line.find_first_of(" \t") != kNotFound);
    if (++lines == 16) break;
  }
  return printable || 2 * with_numbers > lines;
}

std::unique_ptr<MatrixReader> ReadBinaryWords(Input input, int64_t lines_read, MatrixShape shape) {
  return std::make_unique<BinaryReader>(std::move(input), lines_read, shape);
}

}  // namespace embank::io
