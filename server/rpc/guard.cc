#include "server/rpc/guard.h"

#include <utility>

#include <absl/strings/match.h>

#include "common/net/security.h"
#include "common/wire/methods.h"
#include "server/roles/role.h"

namespace embank {

Guard::Guard(Options options) : read_only_(options.read_only) {
  if (options.token.empty()) return;
  tokens_.push_back(std::move(options.token));
  if (!options.read_token.empty()) tokens_.push_back(std::move(options.read_token));
}

Rights Guard::RightsOf(absl::string_view header) const {
  if (tokens_.empty()) return header.empty() ? Rights::kAll : Rights::kNeedlessToken;
  const absl::string_view prefix = wire::kTokenPrefix;
  if (!absl::StartsWithIgnoreCase(header, prefix)) return Rights::kNoToken;
  Rights rights = Rights::kWrongToken;
  for (size_t i = 0; i < tokens_.size(); ++i) {
    if (wire::IsSameSecret(header.substr(prefix.size()), tokens_[i])) rights = RightsOfToken(i);
  }
  return rights;
}

absl::Status Guard::Check(Rights rights, Need need) const {
  if (need == Need::kNothing) return absl::OkStatus();
  if (rights == Rights::kNoToken) {
    return absl::UnauthenticatedError(
        "it needs a token; give one in --token-file, EMBANK_TOKEN or EMBANK_TOKEN_FILE");
  }
  if (rights == Rights::kWrongToken) return absl::UnauthenticatedError("the token is wrong");
  if (read_only_ && (need == Need::kTokenAndWritable || need == Need::kFellowAndWritable))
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
