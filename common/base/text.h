// Text for messages, logs and reports.
#pragma once

#include <cstdint>
#include <string>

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

// Puts `subject` and a colon before the message of a failed status.
absl::Status About(absl::string_view subject, const absl::Status& status);

// About() for the table called `name`.
absl::Status AboutTable(absl::string_view name, const absl::Status& status);

}  // namespace embank
