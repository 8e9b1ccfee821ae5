#include "io/word_vectors.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <embank/limits.h>
#include <embank/table_spec.h>

#include "common/row_ops.h"
#include "common/status_macros.h"
#include "io/text_lines.h"

namespace embank::io {
namespace {

constexpr size_t kLongestWord = size_t{64} << 10;
constexpr size_t kMostRememberedWords = 3'500'000;  // Their hashes take 38 MB.

std::string Show(std::string_view text) {
  return Quote({text.data(), std::min<size_t>(text.size(), 80)});
}

// The first of something odd, and how many there were.
struct Oddity {
  int64_t count = 0;
  std::string first;
};

class WordReader final : public MatrixReader {
 public:
  explicit WordReader(Input input) : input_(std::move(input)) {}

  absl::Status Start() {
    EMBANK_RETURN_IF_ERROR(SkipByteOrderMark(input_));
    EMBANK_ASSIGN_OR_RETURN(const bool has_header, ReadHeader());
    if (!has_header) return MeasureWithoutHeader();
    // Text may have a one-digit number and a separator for each, and lack its last newline.
    EMBANK_RETURN_IF_ERROR(CheckShape(input_, shape_.rows, shape_.dim, 2, 1));
    EMBANK_ASSIGN_OR_RETURN(binary_, IsBinary());
    return binary_ ? CheckShape(input_, shape_.rows, shape_.dim, sizeof(float), 1)
                   : absl::OkStatus();
  }

  const MatrixShape& shape() const override { return shape_; }

  absl::Status Read(size_t count, Vectors& vectors) override {
    vectors.values.resize(count * shape_.dim);
    vectors.words.resize(count);
    for (size_t i = 0; i < count; ++i, ++rows_read_) {
      const std::span<float> row = std::span(vectors.values).subspan(i * shape_.dim, shape_.dim);
      std::string& word = vectors.words[i];
      EMBANK_RETURN_IF_ERROR(binary_ ? ReadBinaryRow(word, row) : ReadTextRow(word, row));
      if (!std::isfinite(MaxMagnitude(row))) {
        const auto bad =
            std::find_if(row.begin(), row.end(), [](float value) { return !std::isfinite(value); });
        return input_.Refuse(Place(), ": number ", bad - row.begin() + 1, " of ", Show(word),
                             " is ",
                             std::isnan(*bad) ? "NaN" : "infinite, or too large for float32");
      }
      const int64_t key = HashKey(word);
      if (seen_.size() < kMostRememberedWords ? !seen_.insert(key).second : seen_.contains(key))
        Note(repeats_, word);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> Finish() override {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view more, lines_.Next());
    if (!more.empty()) {
      return input_.Refuse(binary_ ? "" : Place() + ": ", "more follows the ",
                           Plural(shape_.rows, "row"), " that its header promises");
    }
    if (numbered_.count == shape_.rows && shape_.rows > 1) {
      return input_.Refuse("its header says that a row has ", Plural(shape_.dim, "number"),
                           ", but all have more, as ", numbered_.first);
    }
    std::vector<std::string> warnings;
    const auto warn = [&](const Oddity& oddity, const char* what) {
      if (oddity.count == 0) return;
      warnings.push_back(absl::StrCat(Quote(input_.path().string()), ": ",
                                      Plural(oddity.count, "word"), what, ", first ",
                                      oddity.first));
    };
    warn(repeats_, " came again and got another row");
    warn(numbered_, " ended in a space and a number, as if the row were too long");
    return warnings;
  }

 private:
  std::string Place() const {
    return binary_ ? absl::StrCat("row ", rows_read_ + 1) : absl::StrCat("line ", lines_.number());
  }

  void Note(Oddity& oddity, std::string_view word) const {
    if (oddity.count++ == 0) oddity.first = absl::StrCat(Show(word), " at ", Place());
  }

  absl::Status EndsEarly() const {
    return input_.Refuse("its header promises ", Plural(shape_.rows, "row"), ", but it ends after ",
                         rows_read_, binary_ ? "" : ", at " + Place());
  }

  // Whether the first line is the number of rows and the dim.
  absl::StatusOr<bool> ReadHeader() {
    EMBANK_ASSIGN_OR_RETURN(std::string_view line, lines_.Next());
    for (int64_t* count : {&shape_.dim, &shape_.rows}) {
      const std::string_view field = TakeLastField(line);
      if (field.empty() || !std::all_of(field.begin(), field.end(), absl::ascii_isdigit))
        return false;
      if (std::from_chars(field.data(), field.data() + field.size(), *count).ec != std::errc())
        *count = INT64_MAX;
    }
    return line.empty();
  }

  // Reads all the lines once, and starts again. The dim is what most of the first lines have, since
  // a word may itself look like numbers, and one line may be cut short.
  absl::Status MeasureWithoutHeader() {
    constexpr int64_t kVoters = 1000;
    std::map<int64_t, int64_t> votes;
    shape_.rows = 0;
    EMBANK_RETURN_IF_ERROR(Restart());
    while (true) {
      EMBANK_ASSIGN_OR_RETURN(const std::string_view line, lines_.Next());
      if (line.empty()) break;
      if (shape_.rows++ < kVoters) ++votes[CountNumbers(line)];
      if (shape_.rows == kVoters && votes[0] > kVoters / 2) break;
    }
    if (votes.empty()) return input_.Refuse("it is empty");
    shape_.dim = std::max_element(votes.rbegin(), votes.rend(), [](const auto& a, const auto& b) {
                   return a.second < b.second;
                 })->first;
    if (shape_.dim == 0) {
      return input_.Refuse(
          "it is not .npy, safetensors or word2vec, and its lines are not a word and then numbers, "
          "with spaces between");
    }
    EMBANK_RETURN_IF_ERROR(Restart());
    return CheckShape(input_, 1, shape_.dim, 1, 0);
  }

  absl::Status Restart() {
    EMBANK_ASSIGN_OR_RETURN(input_, Input::Open(input_.path()));
    lines_.Reset();
    return SkipByteOrderMark(input_);
  }

  // It is text if its first row reads as text, or if what would be its first floats is all ASCII.
  absl::StatusOr<bool> IsBinary() {
    EMBANK_ASSIGN_OR_RETURN(std::string_view ahead, input_.Peek(kLongestWord + shape_.dim * 64));
    ahead.remove_prefix(std::min(ahead.find_first_not_of(" \t\r\n"), ahead.size()));
    std::string_view line = ahead.substr(0, ahead.find_first_of("\r\n"));
    line = line.substr(0, line.find_last_not_of(" \t") + 1);
    if (CountNumbers(line) >= std::min<int64_t>(shape_.dim, 3)) return false;
    const std::string_view floats =
        ahead.substr(std::min(ahead.find(' '), ahead.size()), 1 + shape_.dim * sizeof(float));
    return !std::all_of(floats.begin(), floats.end(),
                        [](char c) { return absl::ascii_isprint(c) || absl::ascii_isspace(c); });
  }

  absl::Status ReadBinaryRow(std::string& word, std::span<float> row) {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view ahead,
                            input_.Peek(kLongestWord + row.size_bytes()));
    // The newline that may end the row before it.
    const size_t start = ahead.find_first_not_of("\r\n");
    const size_t end = ahead.find(' ', start);
    if (end == std::string_view::npos || end + 1 + row.size_bytes() > ahead.size()) {
      return ahead.size() < kLongestWord + row.size_bytes()
                 ? EndsEarly()
                 : input_.Refuse(Place(), ": its word has no end");
    }
    word = ahead.substr(start, end - start);
    memcpy(row.data(), ahead.data() + end + 1, row.size_bytes());
    input_.Consume(end + 1 + row.size_bytes());
    return absl::OkStatus();
  }

  // From the right, because a word may hold spaces.
  absl::Status ReadTextRow(std::string& word, std::span<float> row) {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view whole, lines_.Next());
    if (whole.empty()) return EndsEarly();
    std::string_view line = whole;
    for (size_t c = row.size(); c-- > 0;) {
      const std::string_view field = TakeLastField(line);
      const std::optional<float> number = ParseNumber(field);
      if (line.empty()) {
        return input_.Refuse(Place(), ": ", Show(field), " has ",
                             Plural(std::ssize(row) - 1 - static_cast<int64_t>(c), "number"),
                             ", not ", row.size());
      }
      if (!number)
        return input_.Refuse(Place(), ": ", Show(field), " is not a number, and a word and ",
                             row.size(), " of them were expected");
      row[c] = *number;
    }
    line.remove_prefix(line.find_first_not_of(" \t"));
    word = line;
    const std::string_view tail = TakeLastField(line);
    if (line.empty() || !absl::ascii_isdigit(tail.back()) || !ParseNumber(tail))
      return absl::OkStatus();
    // "route 66" and "web 2.0" are words, but "cat 0.2471" is a row with a number too many.
    if (const size_t point = tail.find('.');
        point != std::string_view::npos && tail.size() - point > 3) {
      return input_.Refuse(Place(), ": it has ", CountNumbers(whole), " numbers, not ", row.size());
    }
    Note(numbered_, word);
    return absl::OkStatus();
  }

  Input input_;
  Lines lines_{input_};
  MatrixShape shape_{.has_words = true};
  bool binary_ = false;
  int64_t rows_read_ = 0;
  absl::flat_hash_set<int64_t> seen_;
  Oddity repeats_;
  Oddity numbered_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenWordVectors(Input input) {
  auto reader = std::make_unique<WordReader>(std::move(input));
  EMBANK_RETURN_IF_ERROR(reader->Start());
  return reader;
}

}  // namespace embank::io
