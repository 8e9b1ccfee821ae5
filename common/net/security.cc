#include "common/net/security.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/openssl.h"

namespace embank::wire {
namespace {

constexpr size_t kMostFileBytes = size_t{4} << 20;
constexpr size_t kMostTokenBytes = 1024;

// Unlike the files of io/, this may be a pipe, and messages call it `name` and not by its path.
absl::StatusOr<std::string> ReadFile(const std::string& path, const std::string& name) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fopen(path.c_str(), "re"), fclose);
  std::string text(kMostFileBytes + 1, '\0');
  if (file) text.resize(fread(text.data(), 1, text.size(), file.get()));
  if (!file || ferror(file.get()) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", name, ": ", std::generic_category().message(errno)));
  }
  if (text.size() > kMostFileBytes) return absl::InvalidArgumentError(name + " is too large");
  text.shrink_to_fit();
  return text;
}

absl::StatusOr<std::string> CheckToken(absl::string_view text) {
  text = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  if (text.size() > kMostTokenBytes ||
      !std::all_of(text.begin(), text.end(), absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(absl::StrCat("a token is one word of up to ", kMostTokenBytes,
                                                   " ASCII letters, digits and signs"));
  }
  return std::string(text);
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<std::string> ResolveToken(const Credentials& credentials) {
  if (credentials.token && credentials.token_file)
    return absl::InvalidArgumentError("give a token or a token file, not both");
  const bool is_given = credentials.token || credentials.token_file;
  const std::string token = is_given ? credentials.token.value_or("") : Variable(kTokenVariable);
  const std::string path =
      is_given ? credentials.token_file.value_or("") : Variable(kTokenFileVariable);
  return token.empty() && !path.empty() ? ReadToken(path) : CheckToken(token);
}

}  // namespace

absl::StatusOr<SharedSecurity> Resolve(const Credentials& credentials) {
  Security security;
  if (const std::string ca = credentials.tls_ca.value_or(Variable(kTlsCaVariable)); !ca.empty()) {
    EMBANK_ASSIGN_OR_RETURN(security.trusted_pem, ReadCertificates(ca));
  }
  EMBANK_ASSIGN_OR_RETURN(security.token, ResolveToken(credentials));
  return std::make_shared<const Security>(std::move(security));
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  // The path is left out, because it may be the token itself, given in the wrong place.
  EMBANK_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, "the token file"));
  absl::StatusOr<std::string> token = CheckToken(text);
  EMBANK_RETURN_IF_ERROR(About(Quote(path), token.status()));
  if (token->empty()) return absl::InvalidArgumentError(Quote(path) + " holds no token");
  return token;
}

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  EMBANK_ASSIGN_OR_RETURN(std::string text, ReadFile(path, Quote(path)));
  if (openssl::Certificates(text).empty())
    return absl::InvalidArgumentError(Quote(path) + " holds no certificate in PEM form");
  return text;
}

absl::StatusOr<std::string> ReadKey(const std::string& path, const std::string& certificates) {
  EMBANK_ASSIGN_OR_RETURN(std::string text, ReadFile(path, Quote(path)));
  const openssl::ForgetErrors forget;
  const openssl::Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(openssl::Reader(text).get(), nullptr, openssl::NoPassword, nullptr));
  if (!key) {
    return absl::InvalidArgumentError(
        Quote(path) + " holds no private key in PEM form, or one that needs a password");
  }
  if (X509_check_private_key(openssl::Certificates(certificates).at(0).get(), key.get()) != 1)
    return absl::InvalidArgumentError(Quote(path) + " is not the certificate's key");
  return text;
}

bool IsSameSecret(absl::string_view a, absl::string_view b) {
  const auto digest = [](absl::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(digest(a).data(), digest(b).data(), SHA256_DIGEST_LENGTH) == 0;
}

}  // namespace embank::wire
