// Counts and sizes as people type them.
#pragma once

#include <cstdint>

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

namespace embank {

// Reads a whole number: 2000000, 2_000_000, 2e6, 2M, 1.5k. K, M, G or B, and T are powers of 1000.
absl::StatusOr<int64_t> ParseCount(absl::string_view text);

// Reads a positive number of bytes: 12GB, 12GiB, 12Gi, 1048576, or 80% of `total`.
absl::StatusOr<int64_t> ParseSize(absl::string_view text, int64_t total);

}  // namespace embank
