#include "io/vectors/text_lines.h"

#include <algorithm>
#include <charconv>
#include <memory>
#include <string>

#include <absl/strings/ascii.h>
#include <absl/strings/charconv.h>
#include <absl/strings/str_replace.h>

#include "common/base/status_macros.h"

namespace embank::io {
namespace {

constexpr size_t kLongestLine = size_t{4} << 20;  // Room for the widest table.
constexpr char kMinus[] = "\xe2\x88\x92";         // U+2212, which some locales print.

std::string_view TrimEnd(std::string_view text) {
  while (!text.empty() && IsSeparator(text.back())) text.remove_suffix(1);
  return text;
}

std::optional<float> ParsePlainNumber(std::string_view field) {
  double value = 0;
  const char* const begin = std::to_address(field.begin());
  const char* const end = begin + field.size();
  const std::from_chars_result result = std::from_chars(begin, end, value);
  if (result.ec == std::errc::invalid_argument || result.ptr != end) return std::nullopt;
  // Abseil's is slower, but it says whether the number is too large or too small.
  if (result.ec == std::errc::result_out_of_range) absl::from_chars(begin, end, value);
  return static_cast<float>(value);
}

}  // namespace

absl::Status SkipByteOrderMark(Input& input) {
  EMBANK_ASSIGN_OR_RETURN(const std::string_view start, input.Peek(3));
  if (start == "\xef\xbb\xbf") input.Consume(start.size());
  return absl::OkStatus();
}

absl::StatusOr<std::string_view> Lines::Next() {
  while (true) {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view whole, NextAsItIs());
    const std::string_view line = WithoutLast(whole, " \t\r\n");
    if (whole.empty() || !line.empty()) return line;
  }
}

absl::StatusOr<std::string_view> Lines::NextAsItIs() {
  for (size_t window = 4096;;) {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view ahead, input_.Peek(window));
    if (ahead.empty()) return ahead;
    const size_t end = std::min(ahead.find('\n'), ahead.size());
    const size_t size = std::min(ahead.substr(0, end).find('\r'), end);
    // The line's end must be in sight, with the LF that may follow a CR.
    if (size + 1 >= window) {
      if (window >= kLongestLine)
        return input_.Refuse("line ", number_ + 1,
                             " is over 4 MiB long, so this is no file of vectors");
      window *= 4;
      continue;
    }
    ++number_;
    const std::string_view line =
        ahead.substr(0, size + (ahead.substr(size).starts_with("\r\n") ? 2 : 1));
    input_.Consume(line.size());
    return line;
  }
}

std::string_view WithoutLast(std::string_view text, std::string_view characters) {
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

std::string ShowText(std::string_view text) {
  size_t size = std::min<size_t>(text.size(), 80);
  // It is cut between characters.
  while (size > 76 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
  return Quote(std::string(text.substr(0, size))) + (size < text.size() ? "..." : "");
}

std::string_view TakeLastField(std::string_view& line) {
  size_t start = line.size();
  while (start > 0 && !IsSeparator(line[start - 1])) --start;
  const std::string_view field = line.substr(start);
  line = TrimEnd(line.substr(0, start));
  return field;
}

// Through double, as Python's readers go, so that both get the same bits.
std::optional<float> ParseNumber(std::string_view field) {
  if (field.starts_with('+') && !field.starts_with("+-")) field.remove_prefix(1);
  if (const std::optional<float> number = ParsePlainNumber(field)) return number;
  const bool has_comma = field.find(',') != std::string_view::npos && !field.ends_with(',');
  if (!has_comma && field.find(kMinus) == std::string_view::npos) return std::nullopt;
  return ParsePlainNumber(
      absl::StrReplaceAll({field.data(), field.size()}, {{",", "."}, {kMinus, "-"}}));
}

bool IsWhole(std::string_view field) {
  if (field.starts_with('+') || field.starts_with('-')) field.remove_prefix(1);
  if (field.starts_with(kMinus)) field.remove_prefix(sizeof(kMinus) - 1);
  return !field.empty() && std::all_of(field.begin(), field.end(), absl::ascii_isdigit);
}

bool LooksLikeWeight(std::string_view field) {
  const size_t mark = field.find_first_of(".,");
  return mark != std::string_view::npos && field.size() - mark > (field[mark] == '.' ? 3 : 4) &&
         ParseNumber(field);
}

int64_t CountNumbers(std::string_view line) {
  int64_t count = 0;
  while (ParseNumber(TakeLastField(line)) && !line.empty()) ++count;
  return count;
}

}  // namespace embank::io
