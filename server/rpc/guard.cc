#include "server/rpc/guard.h"

#include <algorithm>
#include <string>

#include <absl/strings/match.h>

#include "common/net/security.h"
#include "common/wire/methods.h"
#include "server/roles/role.h"

namespace embank {

wire::Tokens Guard::tokens() const {
  wire::Tokens all = *options_.tokens.Get(absl::ZeroDuration());
  const auto others = options_.read_tokens.Get(absl::ZeroDuration());
  all.insert(all.end(), others->begin(), others->end());
  return all;
}

Rights Guard::RightsOfToken(absl::string_view token) const {
  const auto is_it = [&](const std::string& own) { return wire::IsSameSecret(token, own); };
  // A caller may have seen a new token first.
  for (const absl::Duration staleness : {absl::Seconds(1), absl::ZeroDuration()}) {
    const auto writes = std::ranges::count_if(*options_.tokens.Get(staleness), is_it);
    if (std::ranges::count_if(*options_.read_tokens.Get(staleness), is_it) > 0)
      return Rights::kRead;
    if (writes > 0) return Rights::kAll;
  }
  return Rights::kWrongToken;
}

Rights Guard::RightsOf(absl::string_view header) const {
  if (options_.tokens.Get()->empty()) return header.empty() ? Rights::kAll : Rights::kNeedlessToken;
  const absl::string_view prefix = wire::kTokenPrefix;
  if (!absl::StartsWithIgnoreCase(header, prefix)) return Rights::kNoToken;
  return RightsOfToken(header.substr(prefix.size()));
}

absl::Status Guard::Check(Rights rights, Need need) const {
  if (need == Need::kNothing) return absl::OkStatus();
  if (rights == Rights::kNoToken) {
    return absl::UnauthenticatedError(
        "it needs a token; give one in --token-file, EMBANK_TOKEN or EMBANK_TOKEN_FILE");
  }
  if (rights == Rights::kWrongToken) return absl::UnauthenticatedError("the token is wrong");
  if (options_.read_only && (need == Need::kTokenAndWritable || need == Need::kFellowAndWritable))
    return ReadOnlyShardError();
  if (rights == Rights::kRead && need != Need::kReadToken)
    return absl::PermissionDeniedError("the token is read-only, and allows only lookups");
  if (rights == Rights::kNeedlessToken &&
      (need == Need::kFellow || need == Need::kFellowAndWritable)) {
    return absl::UnauthenticatedError(
        "it has no token, though the other shards have; start it with the same --token-file");
  }
  return absl::OkStatus();
}

}  // namespace embank
