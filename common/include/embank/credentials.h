#pragma once

#include <optional>
#include <string>

namespace embank {

// What a client needs to call protected shards. Whatever is unset comes from the environment, and
// an empty string stands for none.
struct Credentials {
  // A PEM file with the certificates that vouch for the shards'. It turns TLS on. EMBANK_TLS_CA.
  std::optional<std::string> tls_ca = {};
  // The token, or a file that holds it. If both are unset: EMBANK_TOKEN, or else EMBANK_TOKEN_FILE.
  std::optional<std::string> token = {};
  std::optional<std::string> token_file = {};
};

}  // namespace embank
