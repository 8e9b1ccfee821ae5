#include "cli/flags/shard_security.h"

#include <absl/strings/str_cat.h>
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

// Runs `read` on the path, if there is one, and names the flag in any error.
template <typename Read>
absl::StatusOr<std::string> ReadFlag(const char* flag, const std::string& path, Read read) {
  if (path.empty()) return "";
  absl::StatusOr<std::string> text = read(path);
  return text.ok() ? text : About(flag, text.status());
}

}  // namespace

absl::StatusOr<ShardSecurity> ReadShardSecurity(const ServeFlags& flags,
                                                const ListenAddress& listen) {
  EMBANK_RETURN_IF_ERROR(CheckSecurityFlags(flags, listen));
  ShardSecurity security;
  EMBANK_ASSIGN_OR_RETURN(security.certificate,
                          ReadFlag("--tls-cert", flags.tls_cert, wire::ReadCertificates));
  const auto read_key = [&](const std::string& path) {
    return wire::ReadKey(path, security.certificate);
  };
  EMBANK_ASSIGN_OR_RETURN(security.key, ReadFlag("--tls-key", flags.tls_key, read_key));
  EMBANK_ASSIGN_OR_RETURN(const std::string ca,
                          ReadFlag("--tls-ca", flags.tls_ca, wire::ReadCertificates));
  EMBANK_ASSIGN_OR_RETURN(security.token,
                          ReadFlag("--token-file", flags.shard.token_file, wire::ReadToken));
  EMBANK_ASSIGN_OR_RETURN(security.read_token,
                          ReadFlag("--read-token-file", flags.read_token_file, wire::ReadToken));
  if (!security.token.empty() && security.token == security.read_token)
    return absl::InvalidArgumentError("the read-only token must differ from the other");
  for (const std::string& token : {security.token, security.read_token}) {
    if (!token.empty() && token.size() < kShortestGoodToken)
      spdlog::warn("a token this short can be guessed; make one with `openssl rand -hex 32`");
  }
  security.toward_peers = std::make_shared<const wire::Security>(
      wire::Security{ca.empty() ? security.certificate : ca, security.token});
  return security;
}

}  // namespace embank::cli
