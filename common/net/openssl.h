// Owners for OpenSSL's objects.
#pragma once

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>
#include <string>
#include <vector>

namespace embank::wire::openssl {

template <typename T, auto Free>
struct Deleter {
  void operator()(T* object) const { Free(object); }
};
template <typename T, auto Free>
using Owned = std::unique_ptr<T, Deleter<T, Free>>;

// An error that is left in the thread's queue would be taken for one of gRPC's next read.
struct ForgetErrors {
  ~ForgetErrors() { ERR_clear_error(); }
};

// Without it, OpenSSL asks on the terminal.
inline int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) {
  return -1;
}

inline Owned<BIO, BIO_free> Reader(const std::string& text) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

inline std::vector<Owned<X509, X509_free>> Certificates(const std::string& pem) {
  const ForgetErrors forget;
  const auto reader = Reader(pem);
  std::vector<Owned<X509, X509_free>> all;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, NoPassword, nullptr))
    all.emplace_back(next);
  return all;
}

}  // namespace embank::wire::openssl
