#include "server/rpc/transports/shm_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/net/shm_handshake.h"
#include "common/net/shm_protocol.h"
#include "server/net/descriptors.h"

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

// A call on a channel, whose thread waits for the answer.
class ShmCall final : public IncomingCall {
 public:
  ShmCall(Dispatcher& dispatcher, const shm::Packet& packet, const Pages& buffer,
          std::span<std::byte> outputs)
      : IncomingCall(dispatcher, kSharedMemory),
        packet_(packet),
        buffer_(buffer),
        outputs_(outputs) {}

  const shm::Packet& WaitForAnswer() {
    MutexLock lock(mutex_);
    while (!is_answered_) answered_.Wait(mutex_);
    return answer_;
  }

 private:
  void ReadRequest() override {
    Request request{.message = {}, .outputs = outputs_};
    const absl::Status status = CatchExhaustion("it", [&] {
      std::optional<wire::Message> message = packet_.Open(buffer_);
      if (!message)
        return absl::InvalidArgumentError("the request is not within the shared buffer");
      request.reply_memory = std::make_shared<wire::Arena>(SpaceBehind(*message, buffer_));
      request.message = *std::move(message);
      return absl::OkStatus();
    });
    status.ok() ? Dispatch(std::move(request)) : Dispatch(status);
  }

  absl::Status SendReply(const wire::Message& reply) override {
    if (!answer_.PointTo(reply, buffer_))
      return absl::UnavailableError("the reply does not fit in the shared buffer; use gRPC");
    Finish(absl::OkStatus());
    return absl::OkStatus();
  }

  void SendError(const absl::Status& error) override { Finish(error); }

  void Finish(const absl::Status& status) {
    answer_.code = status.raw_code();
    answer_.SetText(status.message());
    MutexLock lock(mutex_);
    is_answered_ = true;
    answered_.NotifyOne();
  }

  const shm::Packet& packet_;
  const Pages& buffer_;
  const std::span<std::byte> outputs_;
  shm::Packet answer_;  // Written before is_answered_ is set, and read after.

  Mutex mutex_;
  bool is_answered_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar answered_;
};

}  // namespace

ShmServer::ShmServer(std::string socket_name, Dispatcher& dispatcher)
    : socket_name_(std::move(socket_name)),
      dispatcher_(dispatcher),
      listener_(shm::Listen(socket_name_)) {
  if (listener_) {
    acceptor_ = std::thread([this] { AcceptUntilStopped(); });
  } else {
    spdlog::warn("cannot listen on a Unix socket, so clients on this host will use gRPC");
  }
}

ShmServer::~ShmServer() {
  if (!listener_) return;
  MutexLock lock(mutex_);
  stopping_ = true;
  changed_.NotifyAll();
  shutdown(listener_.get(), SHUT_RDWR);
  for (int socket : sockets_) shutdown(socket, SHUT_RD);
  while (!sockets_.empty()) changed_.Wait(mutex_);
  lock.Unlock();
  acceptor_.join();
}

void ShmServer::AcceptUntilStopped() {
  while (true) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    MutexLock lock(mutex_);
    if (stopping_) return;
    if (!socket) {  // Out of descriptors, most likely; do not spin.
      changed_.WaitUntil(mutex_, After(absl::Milliseconds(50)));
      continue;
    }
    if (sockets_.size() == kMostChannels || AreDescriptorsScarce(socket.get(), kSpareOfCallers))
      continue;
    const int fd = socket.get();
    const absl::Status started = CatchExhaustion("it", [&] {
      mutex_.AssumeHeld();
      sockets_.insert(fd);
      std::thread([this, socket = std::move(socket)] {
        Serve(socket);
        MutexLock ending(mutex_);
        sockets_.erase(socket.get());
        changed_.NotifyAll();
      }).detach();
      return absl::OkStatus();
    });
    if (!started.ok()) sockets_.erase(fd);
  }
}

void ShmServer::Serve(const Descriptor& socket) {
  std::optional<shm::Guest> guest =
      shm::Welcome(socket, socket_name_, dispatcher_.guard().tokens());
  if (!guest) return;
  const Rights rights = Guard::RightsOfToken(guest->token);
  const Pages buffer = shm::MapBuffer(std::exchange(guest->buffer, Descriptor()));
  if (!buffer) return;
  Pages outputs;
  Descriptor file;
  while (const std::optional<shm::Packet> packet = shm::Receive(socket, &file)) {
    if (file) outputs = shm::MapFile(std::exchange(file, Descriptor()), shm::kOutputBytes);
    ShmCall call(dispatcher_, *packet, buffer, {outputs.get(), outputs ? shm::kOutputBytes : 0});
    call.Begin({packet->Text(), rights});
    const bool sent = shm::Send(socket, call.WaitForAnswer());
    call.End();
    if (!sent) return;
  }
}

}  // namespace embank
