#include "common/net/shm_handshake.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <poll.h>

#include <array>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "common/net/shm_protocol.h"
#include "common/threads/deadline.h"

namespace embank::wire::shm {
namespace {

constexpr char kNoToken[] = "open";

// A client that gives up uses a socket for a while. A shard that gives up frees a thread.
constexpr absl::Duration kClientsPatience = absl::Milliseconds(500);
constexpr absl::Duration kShardsPatience = absl::Seconds(2);

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

std::string Hex(const Digest& bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

// The next two are empty if OpenSSL fails, and nothing empty is said or heard.
std::string Nonce() {
  Digest bytes{};
  return RAND_bytes(bytes.data(), bytes.size()) == 1 ? Hex(bytes) : "";
}

std::string Proof(const std::string& token, const char* speaker, const std::string& name,
                  const std::string& clients_nonce, const std::string& shards_nonce) {
  const std::string text = absl::StrCat(speaker, " ", name, " ", clients_nonce, " ", shards_nonce);
  Digest bytes{};
  const auto* made =
      HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data(), nullptr);
  return made != nullptr ? Hex(bytes) : "";
}

bool Say(const Descriptor& socket, const std::string& text) {
  Packet packet;
  packet.SetText(text);
  return !text.empty() && Send(socket, packet);
}

std::string Hear(const Descriptor& socket, Deadline deadline, Descriptor* file = nullptr) {
  pollfd wanted{socket.get(), POLLIN, 0};
  for (bool last = false; !last;) {
    last = Clock::now() >= deadline;
    const timespec wait = absl::ToTimespec(Until(deadline));
    if (ppoll(&wanted, 1, &wait, nullptr) != 1) continue;
    const std::optional<Packet> packet = Receive(socket, file);
    return packet ? std::string(packet->Text()) : "";
  }
  return "";
}

}  // namespace

bool Greet(const Descriptor& socket, const std::string& name, const Security& security) {
  const std::string token = security.token();
  if (token.empty()) return true;
  const Deadline deadline = After(kClientsPatience);
  const std::string own = Nonce();
  const std::string theirs = Say(socket, own) ? Hear(socket, deadline) : "";
  if (theirs == kNoToken) return security.trust.Get()->pem.empty();
  if (theirs.empty() || !Say(socket, Proof(token, "client", name, own, theirs))) return false;
  const std::string proof = Hear(socket, deadline);
  return !proof.empty() && IsSameSecret(proof, Proof(token, "shard", name, own, theirs));
}

std::optional<Guest> Welcome(const Descriptor& socket, const std::string& name,
                             std::span<const std::string> tokens) {
  const Deadline deadline = After(tokens.empty() ? kLongestWait : kShardsPatience);
  Guest guest;
  const std::string theirs = Hear(socket, deadline, &guest.buffer);
  if (tokens.empty() && guest.buffer) return guest;
  const std::string own = tokens.empty() ? kNoToken : Nonce();
  if (theirs.empty() || !Say(socket, own)) return std::nullopt;
  if (!tokens.empty()) {
    const std::string proof = Hear(socket, deadline);
    while (guest.token < tokens.size() &&
           !IsSameSecret(proof, Proof(tokens[guest.token], "client", name, theirs, own)))
      ++guest.token;
    if (proof.empty() || guest.token == tokens.size() ||
        !Say(socket, Proof(tokens[guest.token], "shard", name, theirs, own)))
      return std::nullopt;
  }
  Hear(socket, deadline, &guest.buffer);
  return guest;
}

}  // namespace embank::wire::shm
