#include "cli/flags/units.h"

#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "common/base/text.h"

namespace embank {
namespace {

constexpr long double kTooLarge = 0x1p63L;

struct Quantity {
  long double number;  // Holds any int64 exactly.
  std::string unit;    // In lower case.
};

std::optional<Quantity> Split(absl::string_view text) {
  const std::string plain = absl::StrReplaceAll(absl::StripAsciiWhitespace(text), {{"_", ""}});
  if (plain.empty() || !(absl::ascii_isdigit(plain[0]) || plain[0] == '.')) return std::nullopt;
  long double number = 0;
  const auto [rest, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  if (error != std::errc()) return std::nullopt;
  return Quantity{number, absl::AsciiStrToLower(absl::StripAsciiWhitespace(rest))};
}

// `base` to the power that a prefix such as "k" or "g" stands for.
std::optional<long double> Multiplier(absl::string_view prefix, long double base) {
  if (prefix.empty()) return 1;
  const size_t index = absl::string_view("kmgtp").find(prefix);
  if (prefix.size() > 1 || index == absl::string_view::npos) return std::nullopt;
  return std::pow(base, index + 1);
}

}  // namespace

absl::StatusOr<int64_t> ParseCount(absl::string_view text) {
  if (const std::optional<Quantity> quantity = Split(text)) {
    const auto multiplier = Multiplier(quantity->unit == "b" ? "g" : quantity->unit, 1000);
    const long double count = quantity->number * multiplier.value_or(1);
    // The tolerance is for fractions such as 1.1, which binary cannot hold.
    if (multiplier && count < kTooLarge && std::abs(count - std::round(count)) <= count * 1e-18L) {
      return std::llround(count);
    }
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a count; write it like 2000000, 2_000_000, 2e6 or 2M"));
}

absl::StatusOr<int64_t> ParseSize(absl::string_view text, int64_t total) {
  if (const std::optional<Quantity> quantity = Split(text)) {
    absl::string_view prefix = absl::StripSuffix(quantity->unit, "b");
    const bool binary = prefix.size() == 2 && absl::ConsumeSuffix(&prefix, "i");
    std::optional<long double> multiplier = Multiplier(prefix, binary ? 1024 : 1000);
    if (quantity->unit == "%" && quantity->number <= 100) multiplier = total / 100.0L;
    const long double bytes = std::round(quantity->number * multiplier.value_or(0));
    if (bytes >= 1 && bytes < kTooLarge) return static_cast<int64_t>(bytes);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(text), " is not a size; write it like 12GB, 12GiB or 80%, above 0 and at most 100%"));
}

}  // namespace embank
