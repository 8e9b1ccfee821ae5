#include "server/rpc/transports/tcp_server.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/buffer.h"
#include "common/base/exhaustion.h"
#include "common/net/stream.h"
#include "common/net/tcp_protocol.h"
#include "embank/limits.h"
#include "server/rpc/transports/blocking_call.h"

namespace embank {
namespace {

namespace tcp = wire::tcp;

constexpr TransportTraits kTcp{
    .label = "tcp", .name = "TCP", .needs_admission = true, .carries_every_method = true};

// How long a connection may keep its thread in all, until it shows a token that the shard asks for.
constexpr absl::Duration kPatienceWithAStranger = absl::Seconds(10);
constexpr absl::Duration kPatienceWithACaller = absl::Minutes(10);  // While no byte moves.

std::string PeerOf(int socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (getpeername(socket, generic, &size) != 0 ||
      getnameinfo(generic, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    return "an unknown address";
  return absl::StrCat("tcp:[", host.data(), "]:", port.data());
}

class TcpCall final : public BlockingCall {
 public:
  TcpCall(Dispatcher& dispatcher, int socket, const std::string& peer)
      : BlockingCall(dispatcher, kTcp, socket), peer_(peer) {}

 private:
  std::string Connection() const override { return peer_; }
  void CutOff() override { shutdown(socket(), SHUT_RDWR); }

  const std::string& peer_;
};

// One connection, on its thread. Each step returns whether the connection can go on.
class TcpConnection {
 public:
  TcpConnection(Dispatcher& dispatcher, int socket)
      : dispatcher_(dispatcher), stream_(socket), peer_(PeerOf(socket)) {}

  bool Greet(const std::optional<wire::TlsContext>& tls) {
    const std::string_view own = tcp::Greeting(tls.has_value());
    std::array<char, tcp::kPlainGreeting.size()> theirs{};
    if (!Read(std::as_writable_bytes(std::span(theirs))) ||
        !Write({std::as_bytes(std::span(own))}) || !std::ranges::equal(theirs, own))
      return false;
    if (!tls) return true;
    stream_.UseTls(tls->Accept(stream_.socket()));
    return Finish([&] { return stream_.Handshake(); });
  }

  bool AnswerOne() {
    tcp::RequestHead head;
    if (!Read(std::as_writable_bytes(std::span(&head, 1))) ||
        std::max(head.path_bytes, head.authorization_bytes) > tcp::kMostTextBytes)
      return false;
    text_.resize(head.path_bytes + head.authorization_bytes);
    if (!Read(std::as_writable_bytes(std::span(text_)))) return false;
    const absl::string_view text = text_;

    const auto rights = dispatcher_.guard().RightsOf(text.substr(head.path_bytes));
    if (dispatcher_.guard().Check(rights, Need::kReadToken).ok()) stranger_until_.reset();
    TcpCall call(dispatcher_, stream_.socket(), peer_);
    call.Begin(
        {text.substr(0, head.path_bytes), rights, int64_t{head.message_bytes} + head.reply_bytes});
    bool is_open =
        call.WaitToRead() ? Dispatch(call, head.message_bytes) : Skip(head.message_bytes);
    const Reply& reply = call.WaitForAnswer();
    is_open = is_open && Send(reply);
    if (!is_open) call.NoteReplyLost();
    call.End();
    return is_open;
  }

 private:
  bool Dispatch(TcpCall& call, size_t bytes) {
    IncomingCall::Request request;
    Buffer buffer;
    const absl::Status allocated = CatchExhaustion("it", [&] {
      if (bytes > kMaxRequestBytes)
        return absl::ResourceExhaustedError("the message is over 64 MiB");
      buffer = AllocateBuffer(bytes);
      request.message = {{{buffer.get(), bytes}}, buffer};
      return absl::OkStatus();
    });
    if (!allocated.ok()) {
      call.Dispatch(allocated);
      return Skip(bytes);
    }
    if (!Read({std::exchange(buffer, nullptr).get(), bytes})) {
      call.Dispatch(absl::CancelledError("the call ended before its request came"));
      return false;
    }
    call.Dispatch(std::move(request));
    return true;
  }

  // A client reads the reply only once it has sent all of its request.
  bool Skip(size_t bytes) {
    std::array<std::byte, 16 << 10> ignored;
    for (; bytes > 0; bytes -= std::min(bytes, ignored.size())) {
      if (!Read({ignored.data(), std::min(bytes, ignored.size())})) return false;
    }
    return true;
  }

  bool Send(const Reply& reply) {
    const absl::string_view error = reply.status().message();
    const tcp::ReplyHead head{static_cast<uint32_t>(reply.ok() ? reply->size() : error.size()),
                              static_cast<uint32_t>(reply.status().raw_code())};
    wire::Stream::Outgoing bytes = {std::as_bytes(std::span(&head, 1)),
                                    std::as_bytes(std::span(error.data(), error.size()))};
    if (reply.ok()) bytes.insert(bytes.end(), reply->fragments.begin(), reply->fragments.end());
    return Write(std::move(bytes));
  }

  bool Read(std::span<std::byte> out) {
    return Finish([&] { return stream_.Read(out); });
  }

  bool Write(wire::Stream::Outgoing bytes) {
    return Finish([&] { return stream_.Write(bytes); });
  }

  // It does not throw, because a call that has begun must be ended.
  bool Finish(absl::FunctionRef<absl::StatusOr<bool>()> step) {
    const auto finish = [&] {
      while (!stranger_until_ || Clock::now() < *stranger_until_) {
        const absl::StatusOr<bool> done = step();
        if (done.value_or(true)) return done.status();
        pollfd socket{stream_.socket(), stream_.wanted(), 0};
        const timespec patience =
            absl::ToTimespec(stranger_until_ ? Until(*stranger_until_) : kPatienceWithACaller);
        if (ppoll(&socket, 1, &patience, nullptr) == 0) break;
      }
      return absl::DeadlineExceededError("");
    };
    return CatchExhaustion("", finish).ok();
  }

  Dispatcher& dispatcher_;
  wire::Stream stream_;
  const std::string peer_;
  std::optional<Deadline> stranger_until_ = After(kPatienceWithAStranger);
  std::string text_;  // The current call's path and authorization.
};

}  // namespace

TcpServer::TcpServer(Dispatcher& dispatcher, wire::ShardIdentity identity)
    : dispatcher_(dispatcher),
      identity_(std::move(identity)),
      threads_(kMostConnections, [this](const Descriptor& socket) { Serve(socket); }) {}

void TcpServer::Serve(const Descriptor& socket) {
  TcpConnection connection(dispatcher_, socket.get());
  if (!connection.Greet(identity_ ? identity_->Get()->context : std::nullopt)) return;
  while (connection.AnswerOne()) {
  }
}

}  // namespace embank
