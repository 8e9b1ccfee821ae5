#include "text.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <unicode/brkiter.h>
#include <unicode/normalizer2.h>
#include <unicode/ustring.h>

namespace {

bool IsAscii(const std::string& text) {
  return std::all_of(text.begin(), text.end(), absl::ascii_isascii);
}

bool IsUtf8(const std::string& text) {
  UErrorCode error = U_ZERO_ERROR;
  u_strFromUTF8(nullptr, 0, nullptr, text.data(), static_cast<int>(text.size()), &error);
  return error != U_INVALID_CHAR_FOUND;
}

std::string ToUtf8(const std::string& bytes, const char* encoding) {
  std::string text;
  icu::UnicodeString(bytes.data(), static_cast<int>(bytes.size()), encoding).toUTF8String(text);
  return text;
}

// The next block of the file, uncompressed; empty at its end.
std::string ReadBlock(gzFile file) {
  std::string block(size_t{1} << 16, '\0');
  block.resize(std::max(gzread(file, block.data(), block.size()), 0));
  int error = Z_OK;
  const char* message = gzerror(file, &error);
  if (error != Z_OK) throw std::runtime_error(absl::StrCat("cannot read ", message));
  return block;
}

void SplitUnicode(const std::string& text, std::vector<std::string>& words) {
  UErrorCode error = U_ZERO_ERROR;
  static const std::unique_ptr<icu::BreakIterator> breaks(
      icu::BreakIterator::createWordInstance(icu::Locale::getRoot(), error));
  const icu::Normalizer2* composer = icu::Normalizer2::getNFCInstance(error);
  if (U_FAILURE(error) != 0) throw std::runtime_error(absl::StrCat("ICU: ", u_errorName(error)));
  icu::UnicodeString lower = icu::UnicodeString::fromUTF8(text).toLower(icu::Locale::getRoot());
  lower = composer->normalize(lower.findAndReplace(u"’", u" "), error);  // Splits as ' does.
  breaks->setText(lower);
  for (int begin = 0, end = 0; (end = breaks->next()) != icu::BreakIterator::DONE; begin = end) {
    if (breaks->getRuleStatus() == UBRK_WORD_NONE) continue;
    lower.tempSubStringBetween(begin, end).toUTF8String(words.emplace_back());
  }
}

}  // namespace

size_t ForEachLine(const std::string& path, const std::function<void(std::string&)>& visit) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw std::system_error(errno, std::generic_category(), "cannot open " + path);
  std::string block = ReadBlock(file.get());
  if (block.starts_with("\xFF\xFE") || block.starts_with("\xFE\xFF")) {
    for (std::string more; !(more = ReadBlock(file.get())).empty();) block += more;
    block = ToUtf8(block, "UTF-16");
  }
  if (block.starts_with("\uFEFF")) block.erase(0, 3);

  std::string line;
  size_t number = 1;
  size_t first_not_utf8 = 0;
  const auto end_line = [&] {
    if (!IsAscii(line) && !IsUtf8(line)) {
      if (first_not_utf8 == 0) first_not_utf8 = number;
      line = ToUtf8(line, "windows-1252");
    }
    visit(line);
    line.clear();
    ++number;
  };
  for (char previous = 0; !block.empty(); block = ReadBlock(file.get())) {
    for (const char c : block) {
      if (c == '\0') {
        throw std::runtime_error(
            absl::StrCat(path, ":", number, ": a NUL byte; this is not text, or not UTF-8"));
      }
      if (c != '\r' && c != '\n') {
        line.push_back(c);
      } else if (c == '\r' || previous != '\r') {
        end_line();
      }
      previous = c;
    }
  }
  if (!line.empty()) end_line();
  return first_not_utf8;
}

std::vector<std::string> SplitWords(const std::string& line) {
  const auto in_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c);
  };
  // ICU is slow, so it sees only the stretches that need it.
  std::vector<std::string> words;
  for (auto begin = line.begin();
       (begin = std::find_if(begin, line.end(), in_word)) != line.end();) {
    const auto end = std::find_if_not(begin, line.end(), in_word);
    const std::string stretch(std::exchange(begin, end), end);
    IsAscii(stretch) ? words.push_back(absl::AsciiStrToLower(stretch))
                     : SplitUnicode(stretch, words);
  }
  return words;
}
