#include "io/vectors/word_vectors.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <embank/table_spec.h>

#include "common/base/status_macros.h"
#include "common/rows/row_ops.h"
#include "io/vectors/repeats.h"
#include "io/vectors/text_lines.h"

namespace embank::io {
namespace {

constexpr size_t kNotFound = std::string_view::npos;
constexpr size_t kLongestWord = size_t{64} << 10;
constexpr size_t kMostWordBytes = size_t{4} << 20;  // In a batch.
constexpr size_t kWordsInMemory = 3'500'000;        // Their hashes take 38 MB.

// The start of `text`, cut between characters.
std::string ShowText(std::string_view text) {
  size_t size = std::min<size_t>(text.size(), 80);
  while (size > 76 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
  return Quote(std::string(text.substr(0, size))) + (size < text.size() ? "..." : "");
}

bool IsPrintable(std::string_view text) { return IsPrintableUtf8({text.data(), text.size()}); }

bool IsFraction(std::string_view number) { return number.find_first_of(".,") != kNotFound; }

// "66", "2.0" and "10,000" may be words or their ends, but "0.2471" is hardly one.
bool LooksLikeWeight(std::string_view field) {
  const size_t mark = field.find_first_of(".,");
  return mark != kNotFound && field.size() - mark > (field[mark] == '.' ? 3 : 4) &&
         ParseNumber(field);
}

// Whether the rows after a header are text, judging by the first lines: most end in a number, or
// all have only text behind their words, so that a mistake in the text is reported as one.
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

// The words that a warning is about: how many there are, and which came first.
struct FlaggedWords {
  int64_t count = 0;
  std::string first;
};

// What the text and the binary format share.
class WordReader : public MatrixReader {
 public:
  WordReader(Input input, int64_t lines_read, MatrixShape shape)
      : input_(std::move(input)), lines_(input_, lines_read), shape_(shape) {}

  const MatrixShape& shape() const final { return shape_; }

  absl::Status Read(size_t count, Vectors& vectors) final {
    vectors.values.resize(count * shape_.dim);
    vectors.words.clear();
    for (size_t i = 0, bytes = 0; i < count && bytes < kMostWordBytes; ++i, ++rows_read_) {
      const std::span<float> row = std::span(vectors.values).subspan(i * shape_.dim, shape_.dim);
      EMBANK_ASSIGN_OR_RETURN(const std::string_view word, ReadRow(row));
      if (!std::isfinite(MaxMagnitude(row))) {
        const auto bad =
            std::find_if(row.begin(), row.end(), [](float value) { return !std::isfinite(value); });
        return Refuse("number ", bad - row.begin() + 1, " of ", ShowText(word), " is ",
                      std::isnan(*bad) ? "NaN" : "infinite, or too large for float32");
      }
      EMBANK_ASSIGN_OR_RETURN(const bool again, repeats_.Add(HashKey(word)));
      if (again) Flag(repeated_, word);
      bytes += vectors.words.emplace_back(word).size();
    }
    vectors.values.resize(vectors.words.size() * shape_.dim);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> Finish() override {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view more, lines_.Next());
    if (!more.empty())
      return Refuse("more follows the ", Plural(shape_.rows, "row"), " that its header promises");
    EMBANK_ASSIGN_OR_RETURN(const int64_t late, repeats_.CountTheRest());
    repeated_.count += late;
    std::vector<std::string> warnings;
    Warn(repeated_, " came again and got another row", warnings);
    return warnings;
  }

 protected:
  // Returns its word, which is valid until the next use of the input.
  virtual absl::StatusOr<std::string_view> ReadRow(std::span<float> row) = 0;
  virtual std::string Place() const = 0;

  template <typename... Words>
  absl::Status Refuse(const Words&... problem) const {
    return input_.Refuse(Place(), ": ", problem...);
  }

  absl::Status EndsEarly() const {
    return Refuse("its header promises ", Plural(shape_.rows, "row"), ", but it ends after ",
                  rows_read_);
  }

  void Flag(FlaggedWords& flagged, std::string_view word) const {
    if (flagged.count++ == 0) flagged.first = absl::StrCat(ShowText(word), " at ", Place());
  }

  void Warn(const FlaggedWords& flagged, const char* what,
            std::vector<std::string>& warnings) const {
    if (flagged.count == 0) return;
    warnings.push_back(absl::StrCat(Quote(input_.path().string()), ": ",
                                    Plural(flagged.count, "word"), what,
                                    flagged.first.empty() ? "" : ", such as ", flagged.first));
  }

  Input input_;
  Lines lines_;
  const MatrixShape shape_;
  int64_t rows_read_ = 0;

 private:
  Repeats repeats_{kWordsInMemory};
  FlaggedWords repeated_;
};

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
    return warnings;
  }

 private:
  std::string Place() const override { return absl::StrCat("line ", lines_.number()); }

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
    has_points_ = has_points_ || line.find('.', numbers) != kNotFound;
    has_commas_ = has_commas_ || line.find(',', numbers) != kNotFound;
    if (has_points_ && has_commas_)
      return Refuse("its numbers have both points and commas; leave only one decimal mark");
    if (word.empty()) return line.substr(0, numbers - 1);

    word.remove_prefix(word.find_first_not_of(" \t"));
    std::string_view head = word;
    const std::string_view tail = TakeLastField(head);
    if (head.empty() || !absl::ascii_isdigit(tail.back()) || !ParseNumber(tail)) return word;
    if (LooksLikeWeight(tail))
      return Refuse("it has ", CountNumbers(line), " numbers, not ", shape_.dim);
    Flag(ending_in_number_, word);
    like_numbers_ += IsFraction(tail) == IsFraction(field) ? 1 : 0;
    return word;
  }

  bool has_points_ = false;
  bool has_commas_ = false;
  FlaggedWords ending_in_number_;
  // How many of those end in a number that is written like the first of their row.
  int64_t like_numbers_ = 0;
};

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

// The shape, if `line` consists of the number of rows and the dim.
std::optional<MatrixShape> ParseHeader(std::string_view line) {
  MatrixShape shape{.has_words = true};
  for (int64_t* count : {&shape.dim, &shape.rows}) {
    const std::string_view field = TakeLastField(line);
    if (field.empty() || !std::all_of(field.begin(), field.end(), absl::ascii_isdigit))
      return std::nullopt;
    if (std::from_chars(field.data(), field.data() + field.size(), *count).ec != std::errc())
      *count = INT64_MAX;
  }
  return line.empty() ? std::optional(shape) : std::nullopt;
}

// Reads all the lines of a file without a header, from `line` on. The dim is what most of the first
// lines have, since a word may itself look like numbers, and one line may be cut short.
absl::StatusOr<MatrixShape> Measure(const Input& input, Lines& lines, std::string_view line) {
  constexpr int64_t kVoters = 1000;
  std::map<int64_t, int64_t> votes;
  int64_t wordless = 0;
  std::string odd_line;
  MatrixShape shape{.has_words = true};
  for (; !line.empty() && shape.rows < kVoters; ++shape.rows) {
    const int64_t numbers = CountNumbers(line);
    if (++votes[numbers] == 1 && numbers == 0)
      odd_line = absl::StrCat("line ", lines.number(), " is ", ShowText(line));
    for (int64_t i = 0; i < numbers; ++i) TakeLastField(line);
    wordless += LooksLikeWeight(TakeLastField(line)) ? 1 : 0;
    EMBANK_ASSIGN_OR_RETURN(line, lines.Next());
  }
  if (votes.empty()) return input.Refuse("it is empty");
  const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
  shape.dim = std::max_element(votes.rbegin(), votes.rend(), fewer)->first;
  if (shape.dim == 0) {
    return input.Refuse(
        "it is not .npy, safetensors or word2vec, and its lines are not a word and then numbers, "
        "with spaces or tabs between; ",
        odd_line);
  }
  if (wordless > 1 && 2 * wordless > shape.rows) {
    return input.Refuse(
        "its lines have numbers but no words; save it as .npy, or if the first column is the "
        "words, add a first line with the number of rows and the dim");
  }
  EMBANK_RETURN_IF_ERROR(CheckShape(input, "", shape, 0, 0));
  for (; !line.empty(); ++shape.rows) {
    EMBANK_ASSIGN_OR_RETURN(line, lines.Next());
  }
  return shape;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenWordVectors(Input input) {
  EMBANK_RETURN_IF_ERROR(SkipByteOrderMark(input));
  Lines lines(input);
  EMBANK_ASSIGN_OR_RETURN(const std::string_view first_line, lines.Next());
  const std::optional<MatrixShape> header = ParseHeader(first_line);
  if (!header) {
    EMBANK_ASSIGN_OR_RETURN(const MatrixShape shape, Measure(input, lines, first_line));
    EMBANK_ASSIGN_OR_RETURN(Input again, input.Reopen());
    EMBANK_RETURN_IF_ERROR(SkipByteOrderMark(again));
    return std::make_unique<TextReader>(std::move(again), 0, shape);
  }

  const std::string place = absl::StrCat("line ", lines.number(), ": ");
  EMBANK_RETURN_IF_ERROR(CheckShape(input, place, *header, 0, 0));
  EMBANK_ASSIGN_OR_RETURN(const std::string_view rows, input.Peek(kLongestWord + header->dim * 64));
  const bool is_text = IsText(rows);
  // A small table costs nothing, and reading on finds the very line that is wrong.
  if (constexpr int64_t kSmall = 1 << 18; header->rows > kSmall / header->dim)
    EMBANK_RETURN_IF_ERROR(CheckShape(input, place, *header, is_text ? 2 : sizeof(float), 1));
  if (is_text) return std::make_unique<TextReader>(std::move(input), lines.number(), *header);
  return std::make_unique<BinaryReader>(std::move(input), lines.number(), *header);
}

}  // namespace embank::io
