// Gives any bytes to one end of the TCP transport, as all that the other end sends. The first byte
// picks the end: the shard's if it is even, and otherwise the client's. It uses only sockets of its
// own, on loopback.
#include <sys/socket.h>

#include <array>
#include <cstdlib>
#include <thread>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/net/network.h"
#include "common/transport/call.h"
#include "server/net/listener.h"
#include "server/rpc/transports/tcp_server.h"
#include "tests/fuzz/fuzzed_shard.h"

namespace embank {
namespace {

// Sends `bytes` and nothing more, and reads until the other end closes.
void Play(const Descriptor& socket, wire::Bytes bytes) {
  send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  shutdown(socket.get(), SHUT_WR);
  std::array<char, 4096> ignored{};
  while (recv(socket.get(), ignored.data(), ignored.size(), 0) > 0) {
  }
}

void FeedShard(wire::Bytes input) {
  FuzzedShard shard;
  Metrics metrics("1");
  Dispatcher dispatcher(shard.services(), Guard({.tokens = wire::Renewable(wire::Tokens{"t"})}),
                        metrics, kMaxRequestBytes);
  TcpServer server(dispatcher, std::nullopt);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) abort();
  server.Adopt(Descriptor(ends[0]));
  Play(Descriptor(ends[1]), input);
}

void FeedClient(wire::Bytes input) {
  static const auto* const listener = new BoundSocket(ListenOn({"127.0.0.1", 0}).value());
  const std::jthread shard([&] {
    const Descriptor socket(accept(listener->socket.get(), nullptr, nullptr));
    const linger at_once{1, 0};  // So that closed connections do not use up the ports.
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    Play(socket, input);
  });
  wire::Endpoint endpoint(
      absl::StrCat("127.0.0.1:", listener->port),
      wire::MakeNetwork(std::make_shared<wire::Security>(), wire::Transports::kTcp));
  wire::Call call{&endpoint};
  wire::CallAll(wire::kDescribe, {&call, 1},
                {.timeout = absl::Seconds(5), .repeat = wire::Repeat::kNever});
  if (call.reply.ok() && call.reply->size() > input.size()) abort();
}

}  // namespace
}  // namespace embank

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  (data[0] % 2 == 0 ? embank::FeedShard
                    : embank::FeedClient)(std::as_bytes(std::span(data + 1, size - 1)));
  return 0;
}
