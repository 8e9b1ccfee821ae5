// Tokens and certificates, as they are read from the user's files. No message here shows a token.
#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>
#include <embank/credentials.h>

namespace embank::wire {

inline constexpr char kTlsCaVariable[] = "EMBANK_TLS_CA";
inline constexpr char kTokenVariable[] = "EMBANK_TOKEN";
inline constexpr char kTokenFileVariable[] = "EMBANK_TOKEN_FILE";

// How calls to shards are protected. Either may be empty.
struct Security {
  std::string trusted_pem;
  std::string token;
};
using SharedSecurity = std::shared_ptr<const Security>;

absl::StatusOr<SharedSecurity> Resolve(const Credentials& credentials);

// White space around the token is not part of it.
absl::StatusOr<std::string> ReadToken(const std::string& path);

// The text of a PEM file that has at least one certificate.
absl::StatusOr<std::string> ReadCertificates(const std::string& path);

// The text of a PEM file with the private key of the first of `certificates`.
absl::StatusOr<std::string> ReadKey(const std::string& path, const std::string& certificates);

// Its time depends on neither where the two differ nor on whether their lengths do.
bool IsSameSecret(absl::string_view a, absl::string_view b);

}  // namespace embank::wire
