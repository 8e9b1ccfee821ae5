#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

namespace embank {

inline constexpr char kClusterVariable[] = "EMBANK_CLUSTER";

struct HostPort {
  std::string host;  // An IPv6 address has no brackets here.
  int port = 0;
  std::string ToString() const;
};

// Reads HOST:PORT or [IPV6]:PORT. Port 0 is allowed.
absl::StatusOr<HostPort> ParseHostPort(absl::string_view address);

// Accepts what ParseHostPort does, but for port 0, which cannot be called.
absl::Status ValidateShardAddress(absl::string_view address);

// Splits "A,B,C", ignoring white space around the addresses.
std::vector<std::string> SplitAddresses(absl::string_view list);

}  // namespace embank
