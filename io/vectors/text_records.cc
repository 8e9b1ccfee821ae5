#include "io/vectors/text_records.h"

#include <algorithm>
#include <array>

#include <absl/strings/str_replace.h>

#include "common/base/status_macros.h"

namespace embank::io {
namespace {

constexpr size_t kLongestRecord = size_t{4} << 20;

std::string_view TrimRecord(std::string_view record, Dialect dialect) {
  const std::array blanks{' ', '\t', '\r', '\n', dialect.separator};
  return WithoutLast(record, {blanks.data(), blanks.size()});
}

bool HasOddQuotes(std::string_view line) {
  return line.find('"') != std::string_view::npos &&
         std::count(line.begin(), line.end(), '"') % 2 == 1;
}

}  // namespace

std::string Field::Unescaped() const {
  if (!quoted) return std::string(text);
  return absl::StrReplaceAll({text.data(), text.size()}, {{"\"\"", "\""}});
}

Fields::Fields(std::string_view record, Dialect dialect)
    : dialect_(dialect), rest_(TrimRecord(record, dialect)) {}

size_t Fields::EndOfField(size_t from) const {
  if (dialect_.separator != ' ')
    return std::min(rest_.find(dialect_.separator, from), rest_.size());
  while (from < rest_.size() && !IsSeparator(rest_[from])) ++from;
  return from;
}

std::optional<Field> Fields::QuotedField(size_t quote) const {
  size_t close = rest_.find('"', quote + 1);
  while (close != std::string_view::npos && rest_.substr(close).starts_with("\"\""))
    close = rest_.find('"', close + 2);
  if (close == std::string_view::npos) return std::nullopt;
  const size_t end = EndOfField(close + 1);
  for (size_t i = close + 1; i < end; ++i) {
    if (!IsPadding(rest_[i])) return std::nullopt;
  }
  return Field{rest_.substr(quote + 1, close - quote - 1), rest_.substr(0, end), true};
}

std::optional<Field> Fields::Next() {
  if (rest_.empty()) return std::nullopt;
  size_t start = 0;
  while (start < rest_.size() && IsPadding(rest_[start])) ++start;
  std::optional<Field> field;
  if (dialect_.quotes && rest_.substr(start).starts_with('"')) field = QuotedField(start);
  if (!field) {
    const std::string_view padded = rest_.substr(0, EndOfField(start));
    std::string_view text = padded.substr(start);
    while (!text.empty() && IsPadding(text.back())) text.remove_suffix(1);
    field = Field{text, padded};
  }
  rest_.remove_prefix(std::min(field->padded.size() + 1, rest_.size()));
  return field;
}

Width WidthOf(std::string_view record, Dialect dialect) {
  Width width;
  Fields fields(record, dialect);
  while (const std::optional<Field> field = fields.Next())
    width.numbers = width.fields++ > 0 && ParseNumber(field->text) ? width.numbers + 1 : 0;
  return width;
}

absl::StatusOr<std::string_view> Records::Next() {
  while (true) {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view line, lines_.NextAsItIs());
    if (GoesOn(line)) return JoinFrom(line);
    const std::string_view record = TrimRecord(line, dialect_);
    if (line.empty() || !record.empty()) return record;
  }
}

// A line that ends in numbers is a row, whose word may well be a lone quote.
bool Records::GoesOn(std::string_view line) const {
  if (!dialect_.quotes || !HasOddQuotes(line) || IsRemark(line)) return false;
  if (WidthOf(line, dialect_).numbers > 0) return false;
  Fields fields(line, dialect_);
  while (const std::optional<Field> field = fields.Next()) {
    if (!field->quoted && field->text.starts_with('"')) return true;
  }
  return false;
}

absl::StatusOr<std::string_view> Records::JoinFrom(std::string_view line) {
  const int64_t first = lines_.number();
  for (joined_ = line; joined_.size() < kLongestRecord;) {
    EMBANK_ASSIGN_OR_RETURN(line, lines_.NextAsItIs());
    if (line.empty()) break;
    joined_ += line;
    if (HasOddQuotes(line)) return TrimRecord(joined_, dialect_);
  }
  return input_.Refuse("line ", first, ": a quote is never closed");
}

}  // namespace embank::io
