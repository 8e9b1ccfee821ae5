#include "server/rpc/local_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include <spdlog/spdlog.h>

#include "common/exhaustion.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "common/wire/local_protocol.h"
#include "server/rpc/methods.h"

namespace embank {
namespace {

namespace local = wire::local;

// The reply goes behind the request, which the client needs again if the channel breaks.
wire::Arena RoomBehind(const wire::Message& request, const Pages& buffer) {
  size_t used = 0;
  for (wire::Bytes fragment : request.fragments) {
    used = std::max<size_t>(used, fragment.data() + fragment.size() - buffer.get());
  }
  return wire::Arena(
      std::span(buffer.get(), local::kBufferBytes).subspan(wire::Arena::RoundUp(used)));
}

absl::Status Answer(Services services, const local::Packet& call, const Pages& buffer,
                    local::Packet& answer) {
  const Method* method = FindMethod(call.Text());
  if (method == nullptr || method->lane != Lane::kInline) {
    return absl::UnimplementedError("no method " + Quote(call.Text()) + " on shared memory");
  }
  const std::optional<wire::Message> request = call.Open(buffer);
  if (!request) return absl::InvalidArgumentError("the request is not within the shared buffer");
  services.reply_memory = std::make_shared<wire::Arena>(RoomBehind(*request, buffer));
  EMBANK_ASSIGN_OR_RETURN(const wire::Message reply, method->handle(services, *request));
  if (answer.PointTo(reply, buffer)) return absl::OkStatus();
  return absl::UnavailableError("the reply does not fit in the shared buffer; use gRPC");
}

}  // namespace

LocalServer::LocalServer(const std::string& socket_name, Services services)
    : services_(std::move(services)), listener_(local::Listen(socket_name)) {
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
    if (sockets_.size() == kMostChannels) continue;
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
  const Pages buffer = local::ReceiveBuffer(socket);
  if (!buffer) return;
  Services services = services_;
  Pages outputs;
  Descriptor file;
  while (const std::optional<local::Packet> call = local::Receive(socket, &file)) {
    if (file) {
      outputs = local::MapFile(std::exchange(file, Descriptor()), local::kOutputBytes);
      services.outputs = {outputs.get(), outputs ? local::kOutputBytes : 0};
    }
    local::Packet answer;
    const absl::Status status =
        CatchExhaustion("it", [&] { return Answer(services, *call, buffer, answer); });
    answer.code = status.raw_code();
    answer.SetText(status.message());
    if (!local::Send(socket, answer)) return;
  }
}

}  // namespace embank
