#include "common/net/shm_transport.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "common/net/shm_handshake.h"
#include "common/net/shm_protocol.h"
#include "common/net/socket_inbox.h"
#include "common/threads/deadline.h"
#include "common/threads/idle_pool.h"
#include "common/threads/mutex.h"

namespace embank::wire {
namespace {

constexpr size_t kMostIdle = 16;
constexpr absl::Duration kPauseAfterFailure = absl::Seconds(2);

// A socket and a buffer, which carry one call at a time and are then used again.
class ShmChannel : public Channel, public std::enable_shared_from_this<ShmChannel> {
 public:
  // A shard may still use the buffer of a call that it has not answered.
  enum class State { kIdle, kWaiting, kBroken };

  ShmChannel(Descriptor socket, Pages buffer)
      : socket_(std::move(socket)), buffer_(std::move(buffer)) {}

  // Closing alone would not reach the shard while a forked child holds a copy of the socket.
  ~ShmChannel() override { shutdown(socket_.get(), SHUT_RDWR); }

  State state() const { return state_; }
  int socket() const { return socket_.get(); }  // Readable once Receive has something to say.
  void Clear() { arena_ = Arena({buffer_.get(), shm::kBufferBytes}); }

  Arena* shared_memory() override { return &arena_; }
  bool Send(const Attempt& attempt, Inboxes& inboxes) override;

  // The shard's answer, which lies in the buffer and keeps the channel in use.
  absl::StatusOr<Message> Receive() {
    const std::optional<shm::Packet> packet = shm::Receive(socket_);
    std::optional<Message> reply = packet ? packet->Open(buffer_) : std::nullopt;
    state_ = reply ? State::kIdle : State::kBroken;
    if (!packet || !reply) return absl::UnavailableError("the channel broke");
    if (packet->code != 0) return ErrorInReply(packet->code, packet->Text());
    reply->owner = shared_from_this();
    return *std::move(reply);
  }

 private:
  const Descriptor socket_;
  const Pages buffer_;
  Arena arena_;
  State state_ = State::kIdle;
  uint64_t outputs_sent_ = 0;  // The ID of the output file that the shard has.
};

class ShmExchange final : public Exchange {
 public:
  ShmExchange(size_t call, ShmChannel& channel) : call_(call), channel_(channel) {}

  pollfd wanted() const override { return {channel_.socket(), POLLIN, 0}; }
  std::optional<Arrival> Advance() override { return Arrival{call_, channel_.Receive()}; }

 private:
  const size_t call_;
  ShmChannel& channel_;
};

bool ShmChannel::Send(const Attempt& attempt, Inboxes& inboxes) {
  shm::Packet packet;
  packet.SetText(attempt.method);
  if (!packet.PointTo(attempt.request, buffer_)) return false;
  const OutputFile* const outputs = attempt.outputs;
  const bool is_new =
      outputs != nullptr && std::exchange(outputs_sent_, outputs->id()) != outputs->id();
  const bool sent =
      is_new ? shm::Send(socket_, packet, outputs->descriptor()) : shm::Send(socket_, packet);
  state_ = sent ? State::kWaiting : State::kBroken;
  if (sent) inboxes.Of<SocketInbox>().Expect(std::make_unique<ShmExchange>(attempt.call, *this));
  return sent;
}

class ShmTransport : public Transport, public std::enable_shared_from_this<ShmTransport> {
 public:
  ShmTransport(std::string socket_name, SharedSecurity security)
      : socket_name_(std::move(socket_name)), security_(std::move(security)) {}

  const char* name() const override { return "shm"; }

  // The channel comes back here when the last copy of the pointer goes.
  std::shared_ptr<Channel> Open() override {
    std::unique_ptr<ShmChannel> channel = Take();
    if (!channel) return nullptr;
    channel->Clear();
    return std::shared_ptr<ShmChannel>(channel.release(),
                                       [transport = weak_from_this()](ShmChannel* used) {
                                         std::unique_ptr<ShmChannel> returned(used);
                                         if (const auto alive = transport.lock())
                                           alive->Return(std::move(returned));
                                       });
  }

 private:
  using Pool = IdlePool<std::unique_ptr<ShmChannel>>;

  std::unique_ptr<ShmChannel> Take() {
    if (auto idle = idle_->Take()) return *std::move(idle);
    MutexLock lock(mutex_);
    if (Clock::now() < next_try_) return nullptr;
    Descriptor socket = shm::Connect(socket_name_);
    const bool greeted = socket && shm::Greet(socket, socket_name_, *security_);
    Pages buffer = greeted ? shm::SendNewBuffer(socket) : Pages();
    if (buffer) return std::make_unique<ShmChannel>(std::move(socket), std::move(buffer));
    next_try_ = After(kPauseAfterFailure);
    return nullptr;
  }

  void Return(std::unique_ptr<ShmChannel> channel) {
    if (channel->state() == ShmChannel::State::kIdle) return idle_->Return(std::move(channel));
    if (channel->state() != ShmChannel::State::kBroken) return;
    idle_->Clear();
    MutexLock lock(mutex_);
    next_try_ = After(kPauseAfterFailure);
  }

  const std::string socket_name_;
  const SharedSecurity security_;
  const std::shared_ptr<Pool> idle_ = Pool::Create(kMostIdle, kIdleMemoryLifetime);
  Mutex mutex_;
  Deadline next_try_ ABSL_GUARDED_BY(mutex_) = {};
};

}  // namespace

std::shared_ptr<Transport> MakeShmTransport(std::string socket_name, SharedSecurity security) {
  return std::make_shared<ShmTransport>(std::move(socket_name), std::move(security));
}

}  // namespace embank::wire
