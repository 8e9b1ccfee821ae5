#include "common/base/address.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace {

constexpr size_t kMaxHostBytes = 253;

absl::Status BadAddress(absl::string_view address, absl::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat(
      "address ", Quote(address), " ", problem, "; write HOST:PORT, as in ps0:7070 or [::1]:7070"));
}

}  // namespace

std::string HostPort::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

absl::StatusOr<HostPort> ParseHostPort(absl::string_view address) {
  const size_t colon = address.rfind(':');
  if (colon == absl::string_view::npos) return BadAddress(address, "has no port");

  const absl::string_view digits = address.substr(colon + 1);
  int port = 0;
  if (!std::all_of(digits.begin(), digits.end(), absl::ascii_isdigit) ||
      !absl::SimpleAtoi(digits, &port) || port > 65535) {
    return BadAddress(address, "has no valid port");
  }

  absl::string_view host = address.substr(0, colon);
  const bool ipv6 = absl::StartsWith(host, "[") && absl::EndsWith(host, "]");
  if (ipv6) host = host.substr(1, host.size() - 2);
  const auto allowed = [ipv6](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(ipv6 ? ".:" : ".-_", c);
  };
  if (host.empty() || host.size() > kMaxHostBytes ||
      !std::all_of(host.begin(), host.end(), allowed)) {
    return BadAddress(address, "has no valid host");
  }
  return HostPort{std::string(host), port};
}

absl::Status ValidateShardAddress(absl::string_view address) {
  EMBANK_ASSIGN_OR_RETURN(const HostPort parsed, ParseHostPort(address));
  return parsed.port == 0 ? BadAddress(address, "has port 0") : absl::OkStatus();
}

std::vector<std::string> SplitAddresses(absl::string_view list) {
  std::vector<std::string> addresses;
  for (absl::string_view address : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    addresses.emplace_back(absl::StripAsciiWhitespace(address));
  }
  return addresses;
}

}  // namespace embank
