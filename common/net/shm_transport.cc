#include "common/net/shm_transport.h"

#include <sys/socket.h>

#include "common/net/shm_handshake.h"

namespace embank::wire {
namespace {

constexpr size_t kMostIdle = 16;
constexpr absl::Duration kPauseAfterFailure = absl::Seconds(2);

}  // namespace

LocalChannel::LocalChannel(Descriptor socket, Pages buffer)
    : socket_(std::move(socket)), buffer_(std::move(buffer)) {}

// Closing alone would not reach the shard while a forked child holds a copy of the socket.
LocalChannel::~LocalChannel() { shutdown(socket_.get(), SHUT_RDWR); }

bool LocalChannel::Send(const char* method, const Message& request, const OutputFile* outputs) {
  shm::Packet packet;
  packet.SetText(method);
  if (!packet.PointTo(request, buffer_)) return false;
  const bool is_new =
      outputs != nullptr && std::exchange(outputs_sent_, outputs->id()) != outputs->id();
  const bool sent =
      is_new ? shm::Send(socket_, packet, outputs->descriptor()) : shm::Send(socket_, packet);
  state_ = sent ? State::kWaiting : State::kBroken;
  return state_ == State::kWaiting;
}

std::optional<absl::StatusOr<Message>> LocalChannel::Receive() {
  const std::optional<shm::Packet> packet = shm::Receive(socket_);
  std::optional<Message> reply = packet ? packet->Open(buffer_) : std::nullopt;
  state_ = reply ? State::kIdle : State::kBroken;
  if (!packet || !reply) return std::nullopt;
  if (packet->code == 0) return absl::StatusOr<Message>(*std::move(reply));
  return absl::StatusOr<Message>(
      absl::Status(static_cast<absl::StatusCode>(packet->code), packet->Text()));
}

std::shared_ptr<LocalChannel> LocalChannels::Lease() {
  std::unique_ptr<LocalChannel> channel = Take();
  if (!channel) return nullptr;
  static_cast<Arena&>(*channel) = Arena({channel->buffer_.get(), shm::kBufferBytes});
  return {channel.release(), [pool = weak_from_this()](LocalChannel* leased) {
            std::unique_ptr<LocalChannel> returned(leased);
            if (const auto alive = pool.lock()) alive->Return(std::move(returned));
          }};
}

std::unique_ptr<LocalChannel> LocalChannels::Take() {
  std::lock_guard lock(mutex_);
  if (!idle_.empty()) {
    std::unique_ptr<LocalChannel> channel = std::move(idle_.back());
    idle_.pop_back();
    return channel;
  }
  if (Clock::now() < next_try_) return nullptr;
  idle_.reserve(kMostIdle);  // Return runs in a destructor, and must not throw.
  Descriptor socket = shm::Connect(socket_name_);
  Pages buffer =
      socket && shm::Greet(socket, socket_name_, *security_) ? shm::SendNewBuffer(socket) : Pages();
  if (buffer) return std::make_unique<LocalChannel>(std::move(socket), std::move(buffer));
  next_try_ = After(kPauseAfterFailure);
  return nullptr;
}

void LocalChannels::Return(std::unique_ptr<LocalChannel> channel) {
  std::lock_guard lock(mutex_);
  if (channel->state_ == LocalChannel::State::kBroken) next_try_ = After(kPauseAfterFailure);
  if (channel->state_ == LocalChannel::State::kIdle && idle_.size() < kMostIdle) {
    idle_.push_back(std::move(channel));
  }
}

}  // namespace embank::wire
