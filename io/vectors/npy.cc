#include "io/vectors/npy.h"

#include <cstring>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/status_macros.h"

namespace embank::io::npy {
namespace {

constexpr uint32_t kMostHeaderBytes = 1 << 20;

// What stands between `opening` and the next `closing` in a Python dict that has no spaces.
std::optional<absl::string_view> Between(absl::string_view text, absl::string_view opening,
                                         char closing) {
  const size_t start = text.find(opening);
  if (start == absl::string_view::npos) return std::nullopt;
  text.remove_prefix(start + opening.size());
  const size_t end = text.find(closing);
  return end == absl::string_view::npos ? std::nullopt : std::optional(text.substr(0, end));
}

absl::StatusOr<std::string> ReadDict(Input& input) {
  EMBANK_ASSIGN_OR_RETURN(const std::string_view start,
                          input.Take(kMagic.size() + 2, "the header"));
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3)
    return input.Refuse("it has .npy version ", version, ", and only 1 to 3 exist");
  EMBANK_ASSIGN_OR_RETURN(const std::string_view length_bytes,
                          input.Take(version == 1 ? 2 : 4, "the header"));
  uint32_t length = 0;
  memcpy(&length, length_bytes.data(), length_bytes.size());
  if (length > kMostHeaderBytes)
    return input.Refuse("its header claims to be ", FormatBytes(length), " long");
  EMBANK_ASSIGN_OR_RETURN(const std::string_view dict, input.Take(length, "the header"));
  return absl::StrReplaceAll(std::string(dict), {{" ", ""}, {"\t", ""}, {"\n", ""}, {"\"", "'"}});
}

}  // namespace

absl::StatusOr<Header> ReadHeader(Input& input) {
  EMBANK_ASSIGN_OR_RETURN(const std::string dict, ReadDict(input));
  if (absl::StrContains(dict, "'descr':["))
    return input.Refuse("it holds records with named fields, not a matrix");
  Header header;
  header.by_columns = absl::StrContains(dict, "'fortran_order':True");
  std::optional<absl::string_view> type = Between(dict, "'descr':'", '\'');
  const std::optional<absl::string_view> shape = Between(dict, "'shape':(", ')');
  if (!type || !shape ||
      (!header.by_columns && !absl::StrContains(dict, "'fortran_order':False"))) {
    return input.Refuse("its .npy header is malformed: ", Quote(dict));
  }
  header.big_endian = absl::StartsWith(*type, ">");
  if (!type->empty() && absl::StrContains("<>|=", type->front())) type->remove_prefix(1);
  if (absl::StartsWith(*type, "O")) {
    return input.Refuse(
        "it holds pickled Python objects, which are never loaded; save an array of floats");
  }
  header.type = FindNpyType(std::string(*type));
  if (header.type == nullptr)
    return input.Refuse("its dtype ", Quote(*type),
                        " is not float16, float32, float64 or an integer");
  for (absl::string_view size : absl::StrSplit(*shape, ',', absl::SkipEmpty())) {
    // Python 2 wrote an L behind a number.
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &header.shape.emplace_back()) ||
        header.shape.back() < 0) {
      return input.Refuse("its shape ", Quote(*shape), " is malformed");
    }
  }
  return header;
}

std::string Compose(int64_t rows, int64_t dim, int64_t number_bytes) {
  constexpr size_t kHeaderBytes = 128;
  std::string text = std::string(kMagic) + std::string{1, 0, kHeaderBytes - kMagic.size() - 4, 0};
  absl::StrAppend(&text, "{'descr': '<f", number_bytes, "', 'fortran_order': False, 'shape': (",
                  rows, ", ", dim, "), }");
  text.resize(kHeaderBytes - 1, ' ');
  return text + '\n';
}

}  // namespace embank::io::npy
