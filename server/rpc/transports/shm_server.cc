#include "server/rpc/transports/shm_server.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/shm_handshake.h"
#include "common/net/shm_protocol.h"
#include "common/threads/janitor.h"
#include "server/net/descriptors.h"
#include "server/rpc/transports/blocking_call.h"

namespace embank {
namespace {

namespace shm = wire::shm;

// A request lies in the client's own buffer, and a call keeps its channel's thread until it ends.
constexpr TransportTraits kSharedMemory{.label = "shm",
                                        .name = "shared memory",
                                        .needs_admission = false,
                                        .carries_every_method = false};

// The reply goes behind the request, which the client needs again if the channel breaks.
wire::Arena SpaceBehind(const wire::Message& request, const Pages& buffer) {
  size_t used = 0;
  for (wire::Bytes fragment : request.fragments) {
    used = std::max<size_t>(used, fragment.data() + fragment.size() - buffer.get());
  }
  return wire::Arena(
      std::span(buffer.get(), shm::kBufferBytes).subspan(wire::Arena::RoundUp(used)));
}

class ShmCall final : public BlockingCall {
 public:
  ShmCall(Dispatcher& dispatcher, const Descriptor& socket, const Pages& buffer)
      : BlockingCall(dispatcher, kSharedMemory, socket.get()), buffer_(buffer) {}

  // Returns the answer.
  const shm::Packet& Run(const shm::Packet& packet, Rights rights, std::span<std::byte> outputs) {
    Begin({packet.Text(), rights});
    if (WaitToRead()) Dispatch(Open(packet, outputs));
    const absl::Status& status = WaitForAnswer().status();
    answer_.code = status.raw_code();
    answer_.SetText(Shorten(status.message(), answer_.text.size()));
    return answer_;
  }

 private:
  absl::StatusOr<Request> Open(const shm::Packet& packet, std::span<std::byte> outputs) const {
    Request request{.message = {}, .outputs = outputs};
    EMBANK_RETURN_IF_ERROR(CatchExhaustion("it", [&] {
      std::optional<wire::Message> message = packet.Open(buffer_);
      if (!message)
        return absl::InvalidArgumentError("the request is not within the shared buffer");
      request.reply_memory = std::make_shared<wire::Arena>(SpaceBehind(*message, buffer_));
      request.message = *std::move(message);
      return absl::OkStatus();
    }));
    return request;
  }

  absl::Status SendReply(const wire::Message& reply) override {
    if (answer_.PointTo(reply, buffer_)) return BlockingCall::SendReply({});
    return absl::UnavailableError("the reply does not fit in the shared buffer; use gRPC or TCP");
  }

  const Pages& buffer_;
  shm::Packet answer_;
};

// Waits for the next packet, but only for as long as idle memory is kept.
bool ComesSoon(const Descriptor& socket) {
  pollfd wanted{socket.get(), POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(absl::ToInt64Milliseconds(kIdleMemoryLifetime))) != 0;
}

// The pages stay the client's, which frees them. They only leave this process, until they are next
// touched.
void LetGoOf(const Pages& shared) {
  if (shared) madvise(shared.get(), shared.get_deleter().bytes, MADV_DONTNEED);
}

}  // namespace

ShmServer::ShmServer(std::string socket_name, Dispatcher& dispatcher)
    : socket_name_(std::move(socket_name)),
      dispatcher_(dispatcher),
      listener_(shm::Listen(socket_name_)),
      threads_(kMostChannels, [this](const Descriptor& socket) { Serve(socket); }) {
  if (listener_) {
    acceptor_ = std::thread([this] { AcceptUntilStopped(); });
  } else {
    spdlog::warn("cannot listen on a Unix socket, so clients on this host will use TCP");
  }
}

ShmServer::~ShmServer() {
  if (!listener_) return;
  stopping_ = true;
  shutdown(listener_.get(), SHUT_RDWR);
  acceptor_.join();
}

void ShmServer::AcceptUntilStopped() {
  while (!stopping_) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket) {  // Out of descriptors, most likely; do not spin.
      if (!stopping_) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    } else if (!AreDescriptorsScarce(socket.get(), kSpareOfCallers)) {
      threads_.Start(std::move(socket));
    }
  }
}

void ShmServer::Serve(const Descriptor& socket) {
  const Guard& guard = dispatcher_.guard();
  const wire::Tokens tokens = guard.tokens();
  std::optional<shm::Guest> guest = shm::Welcome(socket, socket_name_, tokens);
  if (!guest) return;
  const Pages buffer = shm::MapBuffer(std::exchange(guest->buffer, Descriptor()));
  if (!buffer) return;
  Pages outputs;
  Descriptor file;
  while (const std::optional<shm::Packet> packet = shm::Receive(socket, &file)) {
    if (file) outputs = shm::MapOutputFile(std::exchange(file, Descriptor()));
    const Rights rights = tokens.empty() ? Rights::kAll : guard.RightsOfToken(tokens[guest->token]);
    if (rights == Rights::kWrongToken)
      return;  // It has been withdrawn. The client may have a new one.
    ShmCall call(dispatcher_, socket, buffer);
    const bool sent = shm::Send(
        socket,
        call.Run(*packet, rights, {outputs.get(), outputs ? outputs.get_deleter().bytes : 0}));
    call.End();
    if (!sent) return;
    if (ComesSoon(socket)) continue;
    LetGoOf(buffer);
    LetGoOf(outputs);
  }
}

}  // namespace embank
