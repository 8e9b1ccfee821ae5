#include "common/base/text.h"

#include <algorithm>
#include <array>
#include <bit>

#include <absl/strings/cord.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

namespace embank {
namespace {

absl::Status Reworded(const absl::Status& status, absl::string_view message) {
  absl::Status result(status.code(), message);
  status.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { result.SetPayload(type, payload); });
  return result;
}

}  // namespace

bool IsPrintableUtf8(absl::string_view text) {
  // The first printable code point that takes each number of bytes; lower ones are overlong.
  constexpr std::array<uint32_t, 5> kLowest = {0, 0x20, 0xa0, 0x800, 0x10000};
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const int ones = std::countl_one(lead);
    const size_t length = ones == 0 ? 1 : ones;
    if (ones == 1 || ones > 4 || length > text.size()) return false;
    uint32_t code = lead & (0x7fU >> ones);
    for (size_t i = 1; i < length; ++i) {
      if ((text[i] & 0xc0) != 0x80) return false;
      code = code << 6 | (text[i] & 0x3f);
    }
    const bool surrogate = code >= 0xd800 && code < 0xe000;
    if (code < kLowest[length] || code == 0x7f || surrogate || code > 0x10ffff) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string Quote(absl::string_view text) {
  // Keeps a message well inside the 8 KiB that gRPC allows for a status.
  constexpr size_t kLongest = 300;
  const absl::string_view shown = text.substr(0, kLongest);
  return absl::StrCat(
      "\"", IsPrintableUtf8(shown) ? absl::Utf8SafeCEscape(shown) : absl::CHexEscape(shown),
      text.size() > kLongest ? "\"..." : "\"");
}

std::string FormatBytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  const std::string number = absl::StrFormat("%.1f", bytes);
  return absl::StrCat(absl::StripSuffix(number, ".0"), " ", kUnits[unit]);
}

std::string Plural(int64_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string ListSome(size_t count, absl::FunctionRef<std::string(size_t)> describe) {
  std::string list;
  for (size_t i = 0; i < std::min(count, kMostListed); ++i)
    absl::StrAppend(&list, i == 0 ? "" : ", ", describe(i));
  if (count > kMostListed) absl::StrAppend(&list, " and ", count - kMostListed, " more");
  return list;
}

std::string Shorten(absl::string_view text, size_t most_bytes) {
  if (text.size() <= most_bytes) return std::string(text);
  size_t end = most_bytes - 3;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;
  return absl::StrCat(text.substr(0, end), "...");
}

absl::Status About(absl::string_view subject, const absl::Status& status) {
  return status.ok() ? status : Reworded(status, absl::StrCat(subject, ": ", status.message()));
}

absl::Status WithNote(const absl::Status& status, absl::string_view note) {
  return status.ok() ? status : Reworded(status, absl::StrCat(status.message(), " (", note, ")"));
}

absl::Status AboutTable(absl::string_view name, const absl::Status& status) {
  return status.ok() ? status : About(absl::StrCat("table ", Quote(name)), status);
}

void PrintNote(const std::string& note) { absl::FPrintF(stderr, "embank: %s\n", note); }

}  // namespace embank
