#include "common/net/security.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/openssl.h"

namespace embank::wire {
namespace {

constexpr size_t kMostFileBytes = size_t{4} << 20;
constexpr size_t kMostTokenBytes = 1024;
constexpr size_t kMostTokens = 2;
constexpr absl::Duration kTimeToSpread = absl::Minutes(2);  // Of a Secret, among Kubernetes' nodes.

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

// The program may change its directory before the file is read again.
template <typename T>
absl::StatusOr<Renewable<T>> Follow(const std::string& path,
                                    absl::StatusOr<T> (*read)(const std::string&)) {
  std::error_code error;
  const std::string whole = std::filesystem::absolute(path, error);
  return Renewable<T>::FromFiles(
      {whole}, [=, next = path]() mutable { return read(std::exchange(next, whole)); });
}

absl::StatusOr<Renewable<Tokens>> ResolveTokens(const Credentials& credentials) {
  if (credentials.token && credentials.token_file)
    return absl::InvalidArgumentError("give a token or a token file, not both");
  const bool is_given = credentials.token || credentials.token_file;
  const std::string token = is_given ? credentials.token.value_or("") : Variable(kTokenVariable);
  const std::string path =
      is_given ? credentials.token_file.value_or("") : Variable(kTokenFileVariable);
  if (token.empty() && !path.empty()) return Follow(path, ReadTokens);
  EMBANK_ASSIGN_OR_RETURN(const std::string checked, CheckToken(token));
  return Renewable(checked.empty() ? Tokens() : Tokens{checked});
}

absl::Time TimeOf(const ASN1_TIME* time) {
  tm parts = {};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

}  // namespace

std::string Security::token() const {
  const std::shared_ptr<const Tokens> all = tokens.Get();
  return all->empty() ? "" : all->front();
}

absl::Status Security::Reconsider(absl::Status refusal) const {
  if (!absl::IsUnauthenticated(refusal)) return refusal;
  const bool has_new_token = tokens.WasRenewedWithin(kTimeToSpread);
  if (!trust.WasRenewedWithin(kTimeToSpread) && !has_new_token) return refusal;
  return absl::UnavailableError(absl::StrCat(
      refusal.message(),
      "; the files of the credentials here have just changed, so check that the shard's have too"));
}

absl::StatusOr<SharedSecurity> Resolve(const Credentials& credentials) {
  Security security;
  if (const std::string ca = credentials.tls_ca.value_or(Variable(kTlsCaVariable)); !ca.empty()) {
    EMBANK_ASSIGN_OR_RETURN(security.trust, Follow(ca, ReadTrust));
  }
  EMBANK_ASSIGN_OR_RETURN(security.tokens, ResolveTokens(credentials));
  return std::make_shared<const Security>(std::move(security));
}

absl::StatusOr<Tokens> ReadTokens(const std::string& path) {
  // The path is left out, because it may be the token itself, given in the wrong place.
  EMBANK_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, "the token file"));
  Tokens tokens;
  for (const absl::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    absl::StatusOr<std::string> token = CheckToken(line);
    EMBANK_RETURN_IF_ERROR(About(Quote(path), token.status()));
    if (!token->empty()) tokens.push_back(*std::move(token));
  }
  if (tokens.empty()) return absl::InvalidArgumentError(Quote(path) + " holds no token");
  // Otherwise the short end of a token that has been wrapped would be one by itself.
  if (tokens.size() > kMostTokens || tokens.front().size() != tokens.back().size()) {
    return absl::InvalidArgumentError(
        Quote(path) + ": a token is one word, and a file holds one, or two of the same length");
  }
  return tokens;
}

Trust TrustIn(std::string pem) {
  TlsContext context = TlsContext::ForClient(pem);
  return {std::move(pem), std::move(context)};
}

absl::StatusOr<Trust> ReadTrust(const std::string& path) {
  EMBANK_ASSIGN_OR_RETURN(std::string pem, ReadCertificates(path));
  return TrustIn(std::move(pem));
}

absl::StatusOr<TlsIdentity> MakeIdentity(std::string certificates, std::string key) {
  EMBANK_ASSIGN_OR_RETURN(TlsContext context, TlsContext::ForShard(certificates, key));
  const auto chain = openssl::Certificates(certificates);
  absl::Time until = absl::InfiniteFuture();
  for (const auto& one : chain) until = std::min(until, TimeOf(X509_get0_notAfter(one.get())));
  return TlsIdentity{std::move(certificates), std::move(key), std::move(context),
                     TimeOf(X509_get0_notBefore(chain[0].get())), until};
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
