#include "io/vectors/text_header.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <embank/limits.h>

namespace embank::io {
namespace {

using Names = std::span<const std::string>;

constexpr std::optional<bool> kAmbiguous;

// The second is what pandas calls such a column once it has read it.
bool IsUnnamed(const std::string& name) { return name.empty() || name == "Unnamed: 0"; }

bool NamesWords(const std::string& name) {
  constexpr std::array<std::string_view, 13> kUsual = {"entity", "id",   "index", "item", "key",
                                                       "label",  "name", "node",  "term", "token",
                                                       "user",   "word", "words"};
  const std::string lower = absl::AsciiStrToLower(name);
  return IsUnnamed(name) || std::ranges::find(kUsual, lower) != kUsual.end() ||
         lower.ends_with("_id") || lower.ends_with(" id") || name.ends_with("Id");
}

// Neither a number nor a mistyped one.
bool IsColumnName(const std::string& name) {
  return !name.empty() && name.find_first_of("0123456789+-.") != 0 && !ParseNumber(name);
}

// Whether the names are `stem` and then numbers that count up from `first`.
bool CountUp(Names names, int64_t first, std::string_view stem = "") {
  for (const std::string& name : names) {
    int64_t number = 0;
    if (!name.starts_with(stem) || !absl::SimpleAtoi(name.substr(stem.size()), &number) ||
        number != first++)
      return false;
  }
  return !names.empty();
}

// As "0.0", "1.0", "2.0" do.
bool CountUpAsFloats(Names names) {
  for (int64_t next = 0; const std::string& name : names) {
    if (ParseNumber(name) != static_cast<float>(next++)) return false;
  }
  return names.size() > 1;
}

// Those of the names that can be the number of a column.
std::vector<uint64_t> NumbersAmong(Names names) {
  std::vector<uint64_t> numbers;
  for (const std::string& name : names) {
    if (uint64_t number = 0; absl::SimpleAtoi(name, &number)) numbers.push_back(number);
  }
  return numbers;
}

bool Increase(std::span<const uint64_t> numbers) {
  return std::ranges::adjacent_find(numbers, std::greater_equal()) == numbers.end();
}

bool IsSeries(Names names) {
  if (names.size() < 2) return false;
  const std::string_view stem = WithoutLast(names[0], "0123456789");
  return CountUp(names, 0, stem) || CountUp(names, 1, stem);
}

}  // namespace

void FieldKinds::Add(std::string_view field) {
  ++all;
  if (IsWhole(field)) {
    ++whole;
  } else if (const std::optional<float> number = ParseNumber(field); !number) {
    text += field.empty() ? 0 : 1;
  } else if (std::isfinite(*number)) {
    ++fractions;
    weights += LooksLikeWeight(field) ? 1 : 0;
  }
}

bool RowKinds::AreFractions() const { return others.fractions > 3 * others.whole; }

std::optional<MatrixShape> ParseCounts(std::string_view line) {
  MatrixShape shape;
  for (int64_t* count : {&shape.dim, &shape.rows}) {
    const std::string_view field = TakeLastField(line);
    if (field.empty() || !std::all_of(field.begin(), field.end(), absl::ascii_isdigit))
      return std::nullopt;
    if (std::from_chars(field.data(), field.data() + field.size(), *count).ec != std::errc())
      *count = INT64_MAX;
  }
  return line.empty() ? std::optional(shape) : std::nullopt;
}

ColumnNames::ColumnNames(std::string_view record, Dialect dialect, int64_t width) : width_(width) {
  Fields fields(record, dialect);
  for (std::optional<Field> field; std::ssize(names_) < kMaxDim + 3 && (field = fields.Next());) {
    names_.emplace_back(field->text);
    quoted_ = field->quoted;
  }
}

std::optional<bool> ColumnNames::AreHeader(const RowKinds& rows) const {
  if (names_.empty() || (!is_full() && !is_short())) return false;
  if (SayIndex(true) && CountUp(from(2), 0)) return true;
  const Names values = from(is_full() && width_ > 1 ? 1 : 0);
  if (!std::ranges::all_of(values, IsColumnName) || ParseNumber(names_[0]))
    return rows.first.all == 0 ? false : AreNumberedHeader(rows);
  if (values.size() > 1) return values[0] != values[1];  // A row of "NA" is no header.
  if (quoted_ || (is_full() && (NamesWords(names_[0]) || rows.first.text == 0))) return true;
  return kAmbiguous;
}

// pandas calls its columns 0, 1, 2, which a row can also be. That is the likelier the shorter it
// is, and if the other rows are whole numbers too.
std::optional<bool> ColumnNames::AreNumberedHeader(const RowKinds& rows) const {
  const bool fractions = rows.AreFractions();
  if (is_full() && CountUp(names_, 0)) return fractions ? true : kAmbiguous;
  const Names values = from(is_full() ? 1 : 0);
  const bool unnamed = is_short() || IsUnnamed(names_[0]);
  const bool named = !unnamed && NamesWords(names_[0]);
  if (CountUp(values, 0)) {
    if (unnamed || (named && (fractions || values.size() > 2))) return true;
    if (fractions && values.size() > 3) return true;
    return named || fractions || values.size() > 2 ? kAmbiguous : false;
  }
  if (values.size() > 2 && IsColumnName(values.back()) &&
      CountUp(values.first(values.size() - 1), 0))
    return unnamed || named || fractions;  // With a column that was added, such as a label.
  if (unnamed && CountUpAsFloats(values)) return kAmbiguous;
  if (CountUp(values, 1) && (unnamed || named)) return fractions ? true : kAmbiguous;
  const bool counts = CountUp(values, 1) || CountUp(names_, 1);
  return counts && fractions && values.size() > 2 ? kAmbiguous : ArePickedColumns(rows);
}

// Columns keep their numbers when some are picked, added or moved: ",2,3,5" or "0,1,2,id".
std::optional<bool> ColumnNames::ArePickedColumns(const RowKinds& rows) const {
  const Names values = from(is_full() ? 1 : 0);
  const std::vector<uint64_t> numbers = NumbersAmong(values);
  const std::vector<uint64_t> with_first = NumbersAmong(names_);
  const bool several_increase = with_first.size() > 1 && Increase(with_first);
  if (numbers.size() < values.size()) {
    const bool all_fit =
        std::ssize(numbers) + std::ranges::count_if(values, IsColumnName) == std::ssize(values);
    return all_fit && several_increase && rows.others.text == 0 ? kAmbiguous : false;
  }
  if (numbers.empty() || !rows.AreFractions()) return false;
  if (!is_short() && !NamesWords(names_[0]))
    return several_increase || (numbers.size() > 1 && Increase(numbers)) ? kAmbiguous : false;
  if (Increase(numbers)) return true;
  return std::set(numbers.begin(), numbers.end()).size() == numbers.size() ? kAmbiguous : false;
}

std::optional<bool> ColumnNames::SayWords() const {
  if (is_short() && (quoted_ || IsSeries(names_))) return true;
  if (!is_full()) return std::nullopt;
  if (IsSeries(names_)) return false;
  if (NamesWords(names_[0]) || IsSeries(from(1))) return true;
  return std::nullopt;
}

bool ColumnNames::SayIndex(bool second_is_text) const {
  return is_full() && width_ > 2 && IsUnnamed(names_[0]) && IsColumnName(names_[1]) &&
         (second_is_text || NamesWords(names_[1]));
}

// Unlike "d0" beside "d1".
bool ColumnNames::StandsAlone(size_t column) const {
  const auto stem = [](const std::string& name) { return WithoutLast(name, "0123456789"); };
  return IsColumnName(names_[column]) &&
         std::ranges::count(names_, stem(names_[column]), stem) == 1;
}

bool ColumnNames::SayIdsAreSecond(const RowKinds& rows) const {
  return SayIndex(true) && StandsAlone(1) && rows.second.whole > 0 && rows.second.fractions == 0 &&
         rows.others.fractions > rows.others.whole - rows.second.whole;
}

std::optional<std::string> ColumnNames::OtherIds(const RowKinds& rows) const {
  if (!is_full() || width_ < 3 || !IsUnnamed(names_[0]) || !rows.first_counts) return std::nullopt;
  for (size_t i = 1; i < names_.size() && i <= rows.integral.size(); ++i) {
    if (rows.integral[i - 1] && StandsAlone(i)) return names_[i];
  }
  return std::nullopt;
}

std::optional<std::string> ColumnNames::OddOne(int64_t dim) const {
  if (dim < 3 || dim > std::ssize(names_)) return std::nullopt;
  const Names values = from(names_.size() - dim);
  if (IsSeries(values)) return std::nullopt;
  if (IsSeries(values.subspan(1))) return values.front();
  if (IsSeries(values.first(dim - 1))) return values.back();
  return std::nullopt;
}

bool ColumnNames::HaveNoNumber() const {
  return std::ranges::none_of(
      names_, [](const std::string& name) { return ParseNumber(name).has_value(); });
}

std::optional<bool> StartWithWords(const RowKinds& rows, std::optional<bool> header_says) {
  const FieldKinds& first = rows.first;
  const FieldKinds& others = rows.others;
  if (rows.width == 1) return false;
  // Text among so many weights is a mistake, which the reader will name.
  if (first.weights > 1 && 2 * first.weights > first.all)
    return header_says == true ? kAmbiguous : false;
  if (first.text > 0) return 2 * first.fractions > first.all ? kAmbiguous : true;
  if (first.fractions > 0) {
    // Codes such as "250.1" have fewer digits than the weights beside them.
    const bool differs =
        first.all > 1 && first.weights == 0 && 10 * others.weights > 9 * others.all;
    return header_says == true || differs || (others.fractions == 0 && first.whole > 0) ? kAmbiguous
                                                                                        : false;
  }
  if (first.whole == 0 || header_says == true) return true;
  if (others.whole > others.fractions) return header_says == false ? false : kAmbiguous;
  return header_says == false || rows.first_repeats ? kAmbiguous : true;
}

}  // namespace embank::io
