// Text for messages, logs and reports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/strings/string_view.h>

namespace embank {

// Whether `text` is well-formed UTF-8 without control characters.
bool IsPrintableUtf8(absl::string_view text);

// `text` in double quotes, escaped so that it cannot break a line or drive a terminal.
std::string Quote(absl::string_view text);

// "512 B", "14.9 GiB", "12 GiB".
std::string FormatBytes(double bytes);

// "1 shard", "3 shards".
std::string Plural(int64_t count, absl::string_view noun);

// A message lists no more things than this, however many there are.
inline constexpr size_t kMostListed = 5;

// "a, b, c, d, e and 20 more". `describe` gives the text of the item with an index.
std::string ListSome(size_t count, absl::FunctionRef<std::string(size_t)> describe);

// Cuts a long message between two characters, and ends it with "...".
std::string Shorten(absl::string_view text, size_t most_bytes);

// Puts `subject` and a colon before the message of a failed status.
absl::Status About(absl::string_view subject, const absl::Status& status);

// Puts `note` in brackets behind it, for what matters less than the cause.
absl::Status WithNote(const absl::Status& status, absl::string_view note);

// About() for the table called `name`.
absl::Status AboutTable(absl::string_view name, const absl::Status& status);

// Where a note goes if the caller has not asked for it: to stderr.
void PrintNote(const std::string& note);

}  // namespace embank
