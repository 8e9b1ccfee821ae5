// Tokens and certificates, as they are read from the user's files. No message here shows a token.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>
#include <absl/time/time.h>
#include <embank/credentials.h>

#include "common/net/renewable.h"
#include "common/net/tls.h"

namespace embank::wire {

inline constexpr char kTlsCaVariable[] = "EMBANK_TLS_CA";
inline constexpr char kTokenVariable[] = "EMBANK_TOKEN";
inline constexpr char kTokenFileVariable[] = "EMBANK_TOKEN_FILE";

// The first is the one to send. A shard accepts them all.
using Tokens = std::vector<std::string>;

// The certificates that vouch for shards. Without any there is no TLS.
struct Trust {
  std::string pem;
  std::optional<TlsContext> context;
};

// What a shard shows.
struct TlsIdentity {
  std::string certificate;  // This and its key are PEM.
  std::string key;
  std::optional<TlsContext> context;
  absl::Time valid_from;
  absl::Time valid_until;  // The earliest end in its chain.
};
using ShardIdentity = std::optional<Renewable<TlsIdentity>>;

// How calls to shards are protected.
struct Security {
  Renewable<Trust> trust;
  Renewable<Tokens> tokens;

  std::string token() const;  // Empty for none.

  // Turns a shard's refusal into UNAVAILABLE, and so into another attempt, if these have just been
  // renewed: the attempt may have had the old ones, or the shard's files may be about to follow.
  absl::Status Reconsider(absl::Status refusal) const;
};
using SharedSecurity = std::shared_ptr<const Security>;

absl::StatusOr<SharedSecurity> Resolve(const Credentials& credentials);

// A token on each line, and at least one. White space around a token is not part of it.
absl::StatusOr<Tokens> ReadTokens(const std::string& path);

// The next two are from a PEM file that has at least one certificate.
absl::StatusOr<Trust> ReadTrust(const std::string& path);
absl::StatusOr<std::string> ReadCertificates(const std::string& path);

// The text of a PEM file with the private key of the first of `certificates`.
absl::StatusOr<std::string> ReadKey(const std::string& path, const std::string& certificates);

Trust TrustIn(std::string pem);
absl::StatusOr<TlsIdentity> MakeIdentity(std::string certificates, std::string key);

// Its time depends on neither where the two differ nor on whether their lengths do.
bool IsSameSecret(absl::string_view a, absl::string_view b);

}  // namespace embank::wire
