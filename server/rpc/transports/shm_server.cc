#include "server/rpc/transports/shm_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/shm_handshake.h"
#include "common/net/shm_protocol.h"
#include "server/net/descriptors.h"
#include "server/rpc/methods.h"

namespace embank {
namespace {

namespace shm = wire::shm;

// The reply goes behind the request, which the client needs again if the channel breaks.
wire::Arena RoomBehind(const wire::Message& request, const Pages& buffer) {
  size_t used = 0;
  for (wire::Bytes fragment : request.fragments) {
    used = std::max<size_t>(used, fragment.data() + fragment.size() - buffer.get());
  }
  return wire::Arena(
      std::span(buffer.get(), shm::kBufferBytes).subspan(wire::Arena::RoundUp(used)));
}

absl::Status Answer(const Method& method, Services services, const shm::Packet& call,
                    const Pages& buffer, shm::Packet& answer, EndedCall& record) {
  const std::optional<wire::Message> request = call.Open(buffer);
  if (!request) return absl::InvalidArgumentError("the request is not within the shared buffer");
  record.request_bytes = request->size();
  services.reply_memory = std::make_shared<wire::Arena>(RoomBehind(*request, buffer));
  EMBANK_ASSIGN_OR_RETURN(const wire::Message reply, method.handle(services, *request));
  record.reply_bytes = reply.size();
  if (answer.PointTo(reply, buffer)) return absl::OkStatus();
  return absl::UnavailableError("the reply does not fit in the shared buffer; use gRPC");
}

}  // namespace

LocalServer::LocalServer(std::string socket_name, Services services, const Guard& guard,
                         Metrics& metrics)
    : socket_name_(std::move(socket_name)),
      services_(std::move(services)),
      guard_(guard),
      metrics_(metrics),
      listener_(shm::Listen(socket_name_)) {
  if (listener_) {
    acceptor_ = std::thread([this] { AcceptUntilStopped(); });
  } else {
    spdlog::warn("cannot listen on a Unix socket, so clients on this host will use gRPC");
  }
}

LocalServer::~LocalServer() {
  if (!listener_) return;
  std::unique_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
  shutdown(listener_.get(), SHUT_RDWR);
  for (int socket : sockets_) shutdown(socket, SHUT_RD);
  changed_.wait(lock, [this] { return sockets_.empty(); });
  lock.unlock();
  acceptor_.join();
}

void LocalServer::AcceptUntilStopped() {
  while (true) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    if (!socket) {  // Out of descriptors, most likely; do not spin.
      changed_.wait_for(lock, std::chrono::milliseconds(50));
      continue;
    }
    if (sockets_.size() == kMostChannels || AreDescriptorsScarce(socket.get(), kSpareOfCallers))
      continue;
    const int fd = socket.get();
    const absl::Status started = CatchExhaustion("it", [&] {
      sockets_.insert(fd);
      std::thread([this, socket = std::move(socket)] {
        Serve(socket);
        std::lock_guard ending(mutex_);
        sockets_.erase(socket.get());
        changed_.notify_all();
      }).detach();
      return absl::OkStatus();
    });
    if (!started.ok()) sockets_.erase(fd);
  }
}

void LocalServer::Serve(const Descriptor& socket) {
  std::optional<shm::Guest> guest = shm::Welcome(socket, socket_name_, guard_.tokens());
  if (!guest) return;
  const Rights rights = Guard::RightsOfToken(guest->token);
  const Pages buffer = shm::MapBuffer(std::exchange(guest->buffer, Descriptor()));
  if (!buffer) return;
  Services services = services_;
  Pages outputs;
  Descriptor file;
  while (const std::optional<shm::Packet> call = shm::Receive(socket, &file)) {
    if (file) {
      outputs = shm::MapFile(std::exchange(file, Descriptor()), shm::kOutputBytes);
      services.outputs = {outputs.get(), outputs ? shm::kOutputBytes : 0};
    }
    shm::Packet answer;
    EndedCall record{.over_shared_memory = true};
    const absl::Status status = CatchExhaustion("it", [&] {
      const Method* method = FindMethod(call->Text());
      if (method == nullptr || method->lane != Lane::kInline || method->shape != Shape::kUnary)
        return absl::UnimplementedError("no method " + Quote(call->Text()) + " on shared memory");
      record.path = method->path;
      EMBANK_RETURN_IF_ERROR(guard_.Check(rights, method->need));
      return Answer(*method, services, *call, buffer, answer, record);
    });
    record.code = status.code();
    answer.code = status.raw_code();
    answer.SetText(status.message());
    const bool sent = shm::Send(socket, answer);
    if (record.path != nullptr) metrics_.Count(record);
    if (!sent) return;
  }
}

}  // namespace embank
