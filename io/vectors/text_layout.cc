#include "io/vectors/text_layout.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include <absl/functional/function_ref.h>

#include "common/base/status_macros.h"
#include "io/vectors/text_header.h"

namespace embank::io {
namespace {

// The first lines, which stand for all.
constexpr int64_t kSampleLines = 1000;
constexpr size_t kSampleBytes = size_t{4} << 20;

class Sample {
 public:
  explicit Sample(std::string_view text) {
    const bool is_cut = text.size() == kSampleBytes;
    for (int64_t number = 1; !text.empty() && std::ssize(lines_) < kSampleLines; ++number) {
      const size_t end = std::min(text.find_first_of("\r\n"), text.size());
      if (is_cut && end == text.size() && !lines_.empty()) break;
      const std::string_view line = WithoutLast(text.substr(0, end), " \t");
      if (!line.empty()) lines_.push_back({line, number});
      text.remove_prefix(
          std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
    }
    const auto is_remark = [](const Line& line) { return IsRemark(line.text); };
    if (!std::ranges::all_of(lines_, is_remark)) std::erase_if(lines_, is_remark);
  }

  bool empty() const { return lines_.empty(); }

  // What `measure` gives for the most lines, since a word may itself look like numbers, and one
  // line may be cut short. A tie goes to the greater.
  int64_t Usual(absl::FunctionRef<int64_t(std::string_view)> measure) const {
    std::map<int64_t, int64_t> votes;
    for (const Line& line : lines_) {
      if (line.text.find_first_not_of(",;|") != std::string_view::npos) ++votes[measure(line.text)];
    }
    const auto fewer = [](const auto& a, const auto& b) { return a.second < b.second; };
    return votes.empty() ? 0 : std::max_element(votes.rbegin(), votes.rend(), fewer)->first;
  }

  std::string DescribeOddLine() const {
    const auto odd =
        std::ranges::find_if(lines_, [](const Line& line) { return CountNumbers(line.text) == 0; });
    const Line& line = odd == lines_.end() ? lines_.front() : *odd;
    return absl::StrCat("line ", line.number, " is ", ShowText(line.text));
  }

  // Of a table that has numbers, but whose rows do not end in them.
  std::optional<std::string> DescribeTextColumn() const {
    const Line& line = lines_[lines_.size() / 2];
    for (const char separator : {'\t', ';', '|', ','}) {
      Fields fields(line.text, {separator});
      bool has_number = false;
      for (int64_t column = 1; const std::optional<Field> field = fields.Next(); ++column) {
        const bool is_number = ParseNumber(field->text).has_value();
        if (has_number && !is_number) {
          return absl::StrCat("line ", line.number, ": ", ShowText(field->text), " in column ",
                              column, " is not a number");
        }
        has_number = has_number || is_number;
      }
    }
    return std::nullopt;
  }

 private:
  struct Line {
    std::string_view text;
    int64_t number = 0;
  };

  std::vector<Line> lines_;
};

// How many numbers end `line`, if white space is what separates them.
int64_t CountSpacedNumbers(std::string_view line) {
  const int64_t count = WidthOf(line, {}).numbers;
  std::string_view word = line;
  std::string_view first;
  for (int64_t i = 0; i < count; ++i) first = TakeLastField(word);
  if (count == 0 || word.empty()) return count;
  if (word.ends_with(',') || word.ends_with(';') || word.ends_with('|')) return 0;
  // In "user 7<tab>0.5", the 7 is part of the word.
  const std::string_view rest = line.substr(first.data() + first.size() - line.data());
  const bool in_word = line[word.size()] == ' ' && IsWhole(first) && rest.starts_with('\t') &&
                       rest.find_first_of(".,") != std::string_view::npos;
  return in_word ? count - 1 : count;
}

// Whether the word of `line` has the first weight stuck to it, as in "cat,0.125 0.5".
bool MixesSeparators(std::string_view line) {
  for (int64_t count = CountNumbers(line); count > 0; --count) TakeLastField(line);
  const size_t mark = line.find_last_of(",;");
  return mark != std::string_view::npos && LooksLikeWeight(line.substr(mark + 1));
}

// What the sample tells.
struct Delimiting {
  Dialect dialect;
  Width width;
  int64_t plain_numbers = 0;  // Like width.numbers, with any white space between and no quotes.
};

// The separator is the one that gives the most numbers.
absl::StatusOr<Delimiting> FindDelimiting(Input& input) {
  EMBANK_ASSIGN_OR_RETURN(const std::string_view text, input.Peek(kSampleBytes));
  const Sample sample(text);
  if (sample.empty()) return input.Refuse("it is empty");
  const auto count_with = [&](char separator) {
    return sample.Usual([&](std::string_view line) { return WidthOf(line, {separator}).numbers; });
  };
  char best = ' ';
  int64_t most = sample.Usual(&CountSpacedNumbers);
  for (const char separator : {'\t', ';', '|', ','}) {
    const int64_t count =
        text.find(separator) == std::string_view::npos ? 0 : count_with(separator);
    if (count > most || (count == most && count > 0 && separator == '\t')) {
      best = separator;
      most = count;
    }
  }
  Delimiting delimiting{{best}, {0, count_with(best)}, sample.Usual(&CountNumbers)};
  delimiting.width.fields =
      best == ' '
          ? delimiting.width.numbers + 1
          : sample.Usual([&](std::string_view line) { return WidthOf(line, {best}).fields; });

  const auto is_number = [](std::string_view line) {
    return ParseNumber(TakeLastField(line)) && line.empty();
  };
  if (delimiting.width.numbers == 0 && sample.Usual(is_number) == 0) {
    if (const std::optional<std::string> problem = sample.DescribeTextColumn())
      return input.Refuse(*problem, "; the words must come first, and only weights after them");
    return input.Refuse(
        "it is not .npy, safetensors or word2vec, and its lines are not numbers, or a word and "
        "then numbers, with spaces, tabs, commas or semicolons between; ",
        sample.DescribeOddLine());
  }
  if (best == ' ' && sample.Usual(&MixesSeparators) != 0) {
    return input.Refuse(
        "its words seem to end in a weight; put the same separator between all the fields");
  }
  return delimiting;
}

// What a file's rows have in common.
class RowCensus {
 public:
  explicit RowCensus(const Delimiting& delimiting) : dialect_(delimiting.dialect) {
    kinds_.width = delimiting.width.fields;
  }

  void Add(std::string_view record) {
    if (IsRemark(record)) {
      ++remarks_;
      return;
    }
    Fields fields(record, dialect_);
    const Field first = fields.Next().value_or(Field{});
    kinds_.first.Add(first.text);
    if (first.quoted) {
      ++quoted_;
      needed_quotes_ =
          needed_quotes_ || first.text.find_first_of("\",\t") != std::string_view::npos;
    } else if (first.text.find('"') != std::string_view::npos) {
      bare_quotes_ = true;
    }
    if (kinds_.first.all > kSampleLines || sampled_bytes_ > kSampleBytes) return;
    sampled_bytes_ += record.size();
    starts_.emplace(first.text);
    kinds_.first_repeats = 2 * std::ssize(starts_) <= kinds_.first.all;
    kinds_.first_counts = kinds_.first_counts && first.text == std::to_string(kinds_.first.all - 1);
    for (size_t column = 0; const std::optional<Field> field = fields.Next(); ++column) {
      kinds_.others.Add(field->text);
      if (column == 0) kinds_.second.Add(field->text);
      if (column == kinds_.integral.size()) kinds_.integral.push_back(true);
      if (!kinds_.integral[column]) continue;
      const std::optional<float> number = ParseNumber(field->text);
      kinds_.integral[column] = number && std::trunc(*number) == *number;
    }
  }

  const RowKinds& kinds() const { return kinds_; }
  int64_t CountRows(bool has_words) const { return kinds_.first.all + (has_words ? remarks_ : 0); }

  // GloVe's words may have quotes of their own, but a writer that quotes leaves none bare.
  bool QuotesWords(bool has_header) const {
    return quoted_ > 0 && !bare_quotes_ &&
           (has_header || quoted_ == CountRows(true) ||
            (needed_quotes_ && dialect_.separator == '\t'));
  }

 private:
  const Dialect dialect_;
  RowKinds kinds_;
  int64_t remarks_ = 0;
  int64_t quoted_ = 0;
  bool needed_quotes_ = false;
  bool bare_quotes_ = false;
  size_t sampled_bytes_ = 0;
  std::set<std::string> starts_;
};

class Survey {
 public:
  Survey(Input& input, const ReadOptions& options, const Delimiting& delimiting)
      : input_(input), options_(options), delimiting_(delimiting), census_(delimiting) {}

  absl::StatusOr<TextLayout> Run() {
    EMBANK_RETURN_IF_ERROR(ReadAll());
    const ColumnNames names(first_, delimiting_.dialect, width());
    EMBANK_ASSIGN_OR_RETURN(has_header_, HasHeader(names));
    if (has_header_) layout_.lines_before = first_line_;
    if (!has_header_ && !first_.empty()) census_.Add(first_);
    const FieldKinds& first_column = census_.kinds().first;
    if (row_like_comment_ && !options_.header && !has_header_ && first_column.text > 0)
      return RefuseAsAmbiguous(row_like_comment_->line, row_like_comment_->text);
    layout_.has_index = has_header_ && options_.has_words != false &&
                        first_column.whole == first_column.all &&
                        (names.SayIndex(delimiting_.width.numbers == width() - 2) ||
                         names.SayIdsAreSecond(census_.kinds()));
    EMBANK_RETURN_IF_ERROR(CheckIdsAreFirst(names));
    EMBANK_ASSIGN_OR_RETURN(const bool has_words, HasWords(names));
    ChooseShape(has_words);
    const MatrixShape& shape = layout_.shape;
    EMBANK_RETURN_IF_ERROR(CheckShape(input_, "", shape, 0, 0));
    if (counts_ && (counts_->rows != shape.rows || counts_->dim != shape.dim)) {
      return input_.Refuse("line ", first_line_, ": its header promises ",
                           Plural(counts_->rows, "row"), " of ", Plural(counts_->dim, "number"),
                           ", but it has ", shape.rows, " of ", shape.dim);
    }
    if (const auto odd = has_header_ ? names.OddOne(shape.dim) : std::nullopt) {
      layout_.warnings.push_back(
          absl::StrCat(Quote(input_.path().string()), ": column ", ShowText(*odd),
                       " is named unlike the others, but was read as weights too"));
    }
    return std::move(layout_);
  }

 private:
  struct Comment {
    int64_t line = 0;
    std::string text;
  };

  int64_t width() const { return delimiting_.width.fields; }

  absl::Status RefuseAsAmbiguous(int64_t line, std::string_view record) const {
    return input_.Refuse("line ", line, " is ambiguous: ", ShowText(record),
                         " may be a header or a row; give --header or --no-header, or "
                         "header=True or False");
  }

  absl::Status CheckIdsAreFirst(const ColumnNames& names) const {
    if (!options_.words_are_ids || !has_header_ || layout_.has_index) return absl::OkStatus();
    const std::optional<std::string> other = names.OtherIds(census_.kinds());
    if (!other) return absl::OkStatus();
    return input_.Refuse("its IDs are ambiguous: they may be the row numbers, or column ",
                         ShowText(*other), "; put the IDs first, and give their column a name");
  }

  bool IsLikeRow(std::string_view record) const {
    const int64_t numbers = WidthOf(record, delimiting_.dialect).numbers;
    return IsRemark(record) && numbers > 0 && numbers == delimiting_.width.numbers;
  }

  // Whether `record`, which no row comes before, is a comment. Words too may start with a #.
  bool IsPreamble(std::string_view record) const {
    if (record.starts_with("sep=") && record.size() <= 5) return true;  // For Excel.
    if (!record.starts_with('#')) return false;
    const Width own = WidthOf(record, delimiting_.dialect);
    if (!IsRemark(record)) return own.numbers == 0 && own.fields != width();
    const bool is_word = Fields(record, delimiting_.dialect).Next()->text == "#";
    if (!IsLikeRow(record)) return true;
    if (options_.header == false) return false;  // Without words, it is skipped all the same.
    return (!is_word || own.fields != width()) && record.find('.') == std::string_view::npos;
  }

  // Keeps the first record, which may be a header, and counts the others.
  absl::Status ReadAll() {
    Lines lines(input_);
    Records records(input_, lines, delimiting_.dialect);
    EMBANK_ASSIGN_OR_RETURN(std::string_view record, records.Next());
    while (IsPreamble(record)) {
      layout_.lines_before = lines.number();
      if (IsLikeRow(record)) row_like_comment_ = Comment{lines.number(), std::string(record)};
      EMBANK_ASSIGN_OR_RETURN(record, records.Next());
    }
    first_ = record;
    first_line_ = lines.number();
    while (!record.empty()) {
      EMBANK_ASSIGN_OR_RETURN(record, records.Next());
      if (!record.empty()) census_.Add(record);
    }
    has_joined_lines_ = records.has_joined_lines();
    return absl::OkStatus();
  }

  // Also notes the counts, if those are what the header has.
  absl::StatusOr<bool> HasHeader(const ColumnNames& names) {
    const RowKinds& rows = census_.kinds();
    std::optional<bool> answer = names.AreHeader(rows);
    if (options_.header) {
      // A comment that comes before a row was the header.
      const bool was_comment =
          layout_.lines_before > 0 && (answer == false || (!answer && row_like_comment_)) &&
          WidthOf(first_, delimiting_.dialect).numbers == delimiting_.width.numbers;
      return *options_.header && !was_comment;
    }
    const std::optional<MatrixShape> counts = ParseCounts(first_);
    if (counts && counts->rows > 0) {
      // Above two columns, they may also be a row, and surely are if they do not count the rows.
      const bool fit = counts->rows == rows.first.all;
      if (width() != 2 || (fit && counts->dim == 1 && options_.has_words != false)) {
        counts_ = counts;
        return true;
      }
      if (fit && counts->dim == 2)
        answer = rows.AreFractions() ? std::optional(true) : std::nullopt;
    }
    if (!answer) return RefuseAsAmbiguous(first_line_, first_);
    if (!*answer && !first_.empty() && names.HaveNoNumber()) {
      return input_.Refuse("line ", first_line_, ": ", ShowText(first_),
                           " is neither a row nor the names of ", Plural(width(), "column"),
                           "; remove it, or skip it with --header, or header=True");
    }
    return *answer;
  }

  absl::StatusOr<bool> HasWords(const ColumnNames& names) const {
    if (options_.has_words) return *options_.has_words;
    if (options_.words_are_ids || layout_.has_index) return true;
    std::optional<bool> header_says = has_header_ ? names.SayWords() : std::nullopt;
    if (counts_) header_says = counts_->dim != width();
    const RowKinds& rows = census_.kinds();
    if (options_.likely_dim > 0 && rows.first.text == 0) return width() != options_.likely_dim;
    if (const std::optional<bool> answer = StartWithWords(rows, header_says)) return *answer;
    return input_.Refuse(
        "its first column is ambiguous: its numbers may be words, IDs or weights; give "
        "--has-words, --words-are-ids or --no-words, or has_words=True, words_are_ids=True or "
        "has_words=False");
  }

  void ChooseShape(bool has_words) {
    const char separator = delimiting_.dialect.separator;
    const int64_t numbers = delimiting_.width.numbers;
    const bool is_blank = separator == ' ' || separator == '\t';
    const bool quotes = !is_blank || !has_words || layout_.has_index || has_joined_lines_ ||
                        delimiting_.plain_numbers < numbers || census_.QuotesWords(has_header_);
    layout_.dialect = {separator, quotes};
    layout_.from_the_right =
        !quotes && (separator == ' ' || (!has_header_ && delimiting_.plain_numbers == numbers));
    const int64_t before = (has_words ? 1 : 0) + (layout_.has_index ? 1 : 0);
    layout_.shape = {.rows = census_.CountRows(has_words),
                     .dim = layout_.from_the_right ? numbers : width() - before,
                     .has_words = has_words && !options_.words_are_ids,
                     .has_ids = options_.words_are_ids};
  }

  Input& input_;
  const ReadOptions& options_;
  const Delimiting delimiting_;
  RowCensus census_;
  std::string first_;  // The first record after any comments.
  int64_t first_line_ = 0;
  std::optional<Comment> row_like_comment_;  // Among those comments, such as "# b,1,4".
  bool has_joined_lines_ = false;
  bool has_header_ = false;
  std::optional<MatrixShape> counts_;
  TextLayout layout_;
};

}  // namespace

absl::StatusOr<TextLayout> SurveyText(Input& input, const ReadOptions& options) {
  EMBANK_ASSIGN_OR_RETURN(const Delimiting delimiting, FindDelimiting(input));
  return Survey(input, options, delimiting).Run();
}

}  // namespace embank::io
