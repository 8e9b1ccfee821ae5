#include "io/vectors/word_reader.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <embank/table_spec.h>

#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/rows/row_ops.h"

namespace embank::io {
namespace {

constexpr size_t kMostWordBytes = size_t{4} << 20;  // In a batch.

// An unsigned number is the same key as the signed one with its bits.
std::optional<int64_t> ParseId(std::string_view word) {
  const absl::string_view text(word.data(), word.size());
  if (int64_t id = 0; absl::SimpleAtoi(text, &id)) return id;
  if (uint64_t id = 0; absl::SimpleAtoi(text, &id)) return static_cast<int64_t>(id);
  // numpy.savetxt writes 5 as 5.000000000000000000e+00, but a spreadsheet's 1.23457E+11 has lost
  // digits, and so may any float from 2^53 on.
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !(std::abs(value) < 0x1p53) || value != std::trunc(value))
    return std::nullopt;
  const std::string_view mantissa = word.substr(0, word.find_first_of("eE"));
  const auto digits = std::count_if(mantissa.begin(), mantissa.end(), absl::ascii_isdigit);
  if (std::abs(value) >= std::pow(10.0, digits)) return std::nullopt;
  return static_cast<int64_t>(value);
}

}  // namespace

absl::Status WordReader::Read(size_t count, Vectors& vectors) {
  vectors.values.resize(count * shape_.dim);
  vectors.words.clear();
  vectors.ids.clear();
  const bool is_named = shape_.has_words || shape_.has_ids;
  size_t done = 0;
  for (size_t bytes = 0; done < count && bytes < kMostWordBytes; ++done, ++rows_read_) {
    const std::span<float> row = std::span(vectors.values).subspan(done * shape_.dim, shape_.dim);
    EMBANK_ASSIGN_OR_RETURN(const std::string_view word, ReadRow(row));
    if (!std::isfinite(MaxMagnitude(row))) {
      const auto bad =
          std::find_if(row.begin(), row.end(), [](float value) { return !std::isfinite(value); });
      return Refuse("number ", bad - row.begin() + 1, is_named ? " of " + ShowText(word) : "",
                    " is ", std::isnan(*bad) ? "NaN" : "infinite, or too large for float32");
    }
    if (is_named) EMBANK_RETURN_IF_ERROR(Keep(word, vectors));
    bytes += word.size();
  }
  vectors.values.resize(done * shape_.dim);
  return absl::OkStatus();
}

absl::Status WordReader::Keep(std::string_view word, Vectors& vectors) {
  uint64_t hash = 0;
  if (shape_.has_ids) {
    const std::optional<int64_t> id = ParseId(word);
    if (!id) {
      return Refuse(ShowText(word),
                    " is no ID; with --words-are-ids, or words_are_ids=True, each word must be a "
                    "whole number of 64 bits, with all its digits");
    }
    hash = SplitMix64(vectors.ids.emplace_back(*id));
  } else {
    hash = HashKey(vectors.words.emplace_back(word));
  }
  EMBANK_ASSIGN_OR_RETURN(const bool again, repeats_.Add(hash));
  if (again) Flag(repeated_, word);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> WordReader::Finish() {
  EMBANK_ASSIGN_OR_RETURN(const std::string_view more, NextText());
  if (!more.empty())
    return Refuse("more follows the ", Plural(shape_.rows, "row"), " that its header promises");
  EMBANK_ASSIGN_OR_RETURN(const int64_t late, repeats_.CountTheRest());
  repeated_.count += late;
  Warn(repeated_,
       shape_.has_ids ? " came again and replaced the earlier row of that ID"
                      : " came again and got another row",
       warnings_);
  return std::move(warnings_);
}

absl::Status WordReader::EndsEarly() const {
  return Refuse("its header promises ", Plural(shape_.rows, "row"), ", but it ends after ",
                rows_read_);
}

absl::Status WordReader::CheckDecimalMarks(std::string_view numbers) {
  has_points_ = has_points_ || numbers.find('.') != std::string_view::npos;
  has_commas_ = has_commas_ || numbers.find(',') != std::string_view::npos;
  if (has_points_ && has_commas_)
    return Refuse("its numbers have both points and commas; leave only one decimal mark");
  return absl::OkStatus();
}

void WordReader::Flag(FlaggedWords& flagged, std::string_view word) const {
  if (flagged.count++ == 0) flagged.first = absl::StrCat(ShowText(word), " at ", Place());
}

void WordReader::Warn(const FlaggedWords& flagged, const char* what,
                      std::vector<std::string>& warnings) const {
  if (flagged.count == 0) return;
  warnings.push_back(absl::StrCat(Quote(input_.path().string()), ": ",
                                  Plural(flagged.count, "word"), what,
                                  flagged.first.empty() ? "" : ", such as ", flagged.first));
}

}  // namespace embank::io
