#include "cli/flags/shard_security.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank::cli {
namespace {

constexpr size_t kShortestGoodToken = 16;

absl::Status CheckSecurityFlags(const ServeFlags& flags, const ListenAddress& listen) {
  const bool has_tls = !flags.tls_cert.empty();
  const bool has_token = !flags.shard.token_file.empty();
  if (has_tls == flags.tls_key.empty())
    return absl::InvalidArgumentError("--tls-cert and --tls-key go together");
  if (!has_tls && !flags.tls_ca.empty())
    return absl::InvalidArgumentError("--tls-ca needs --tls-cert and --tls-key");
  if (!has_token && !flags.read_token_file.empty())
    return absl::InvalidArgumentError("--read-token-file needs --token-file");
  if (listen.loopback || flags.insecure || (has_tls && has_token)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      flags.listen, " is beyond loopback, where a shard needs TLS and a token; give ",
      has_tls ? "" : "--tls-cert and --tls-key", has_tls || has_token ? "" : ", and ",
      has_token ? "" : "--token-file", ", or on a network that you trust add --insecure"));
}

template <typename T>
absl::StatusOr<T> Naming(const char* flag, absl::StatusOr<T> result) {
  return result.ok() ? std::move(result) : About(flag, result.status());
}

// Follows the flag's files, and logs what comes of each change.
template <typename T>
absl::StatusOr<wire::Renewable<T>> Follow(const char* flag, std::vector<std::string> paths,
                                          typename wire::Renewable<T>::Read read) {
  const auto report = [flag](const absl::Status& outcome) {
    if (outcome.ok()) return spdlog::info("took up the new {}", flag);
    spdlog::warn("going on with the old {}: {}", flag, std::string(outcome.message()));
  };
  return wire::Renewable<T>::FromFiles(std::move(paths), std::move(read), report);
}

absl::StatusOr<wire::Renewable<wire::Tokens>> FollowTokens(
    const char* flag, const std::string& path, const wire::Renewable<wire::Tokens>& others = {}) {
  if (path.empty()) return wire::Renewable<wire::Tokens>();
  return Follow<wire::Tokens>(flag, {path}, [=]() -> absl::StatusOr<wire::Tokens> {
    EMBANK_ASSIGN_OR_RETURN(wire::Tokens tokens, Naming(flag, wire::ReadTokens(path)));
    if (std::ranges::find_first_of(tokens, *others.Get(absl::ZeroDuration())) != tokens.end())
      return absl::InvalidArgumentError("the read-only token must differ from the other");
    if (tokens.front().size() < kShortestGoodToken)
      spdlog::warn("a token this short can be guessed; make one with `openssl rand -hex 32`");
    return tokens;
  });
}

absl::StatusOr<wire::TlsIdentity> ReadIdentity(const ServeFlags& flags, bool is_renewal) {
  EMBANK_ASSIGN_OR_RETURN(std::string certificates,
                          Naming("--tls-cert", wire::ReadCertificates(flags.tls_cert)));
  EMBANK_ASSIGN_OR_RETURN(std::string key,
                          Naming("--tls-key", wire::ReadKey(flags.tls_key, certificates)));
  EMBANK_ASSIGN_OR_RETURN(wire::TlsIdentity identity,
                          wire::MakeIdentity(std::move(certificates), std::move(key)));
  if (is_renewal && absl::Now() < identity.valid_from)
    return absl::FailedPreconditionError("the new one is not valid yet");
  if (is_renewal && absl::Now() > identity.valid_until)
    return absl::FailedPreconditionError("the new one, or one in its chain, has expired");
  return identity;
}

// Without --tls-ca, a shard trusts its own certificate.
absl::StatusOr<wire::Renewable<wire::Trust>> FollowTrust(
    const ServeFlags& flags, const wire::Renewable<wire::TlsIdentity>& identity) {
  if (!flags.tls_ca.empty()) {
    return Follow<wire::Trust>("--tls-ca", {flags.tls_ca}, [path = flags.tls_ca] {
      return Naming("--tls-ca", wire::ReadTrust(path));
    });
  }
  return wire::Renewable<wire::Trust>::FromFiles({flags.tls_cert, flags.tls_key}, [identity] {
    return wire::TrustIn(identity.Get(absl::ZeroDuration())->certificate);
  });
}

}  // namespace

absl::StatusOr<ShardSecurity> ReadShardSecurity(const ServeFlags& flags,
                                                const ListenAddress& listen) {
  EMBANK_RETURN_IF_ERROR(CheckSecurityFlags(flags, listen));
  ShardSecurity security;
  wire::Security toward_peers;
  if (!flags.tls_cert.empty()) {
    const auto read = [flags, is_renewal = false]() mutable {
      return ReadIdentity(flags, std::exchange(is_renewal, true));
    };
    EMBANK_ASSIGN_OR_RETURN(
        const auto identity,
        Follow<wire::TlsIdentity>("--tls-cert", {flags.tls_cert, flags.tls_key}, read));
    EMBANK_ASSIGN_OR_RETURN(toward_peers.trust, FollowTrust(flags, identity));
    security.identity = identity;
  }
  EMBANK_ASSIGN_OR_RETURN(security.tokens, FollowTokens("--token-file", flags.shard.token_file));
  EMBANK_ASSIGN_OR_RETURN(
      security.read_tokens,
      FollowTokens("--read-token-file", flags.read_token_file, security.tokens));
  toward_peers.tokens = security.tokens;
  security.toward_peers = std::make_shared<const wire::Security>(std::move(toward_peers));
  return security;
}

}  // namespace embank::cli
