#include "common/net/tcp_transport.h"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/net/socket_inbox.h"
#include "common/net/stream.h"
#include "common/net/tcp_dialer.h"
#include "common/net/tcp_protocol.h"
#include "common/threads/idle_pool.h"
#include "common/threads/mutex.h"
#include "common/threads/retry.h"
#include "common/wire/methods.h"
#include "embank/limits.h"

namespace embank::wire {
namespace {

constexpr size_t kMostIdleStreams = 32;
constexpr absl::Duration kIdleStreamLifetime = absl::Minutes(1);
constexpr Pauses kOnTheFallback = {absl::Seconds(1), absl::Minutes(5)};

class TcpTransport : public Transport {
 public:
  TcpTransport(HostPort address, SharedSecurity security, std::shared_ptr<Transport> fallback)
      : address_(std::move(address)),
        security_(std::move(security)),
        fallback_(std::move(fallback)) {}

  const char* name() const override {
    return fallback_now() != nullptr ? fallback_->name() : "tcp";
  }
  std::shared_ptr<Channel> Open() override;

  const Security& security() const { return *security_; }

  std::optional<Stream> TakeIdle() {
    std::optional<Stream> stream = idle_->Take();
    while (stream && !stream->IsQuiet()) stream = idle_->Take();
    return stream;
  }

  void Return(Stream stream) { idle_->Return(std::move(stream)); }

  std::unique_ptr<TcpDialer> Dial() const {
    return std::make_unique<TcpDialer>(address_, security_->trust.Get()->context, first_address_);
  }

  // After a failure or a silence, the next attempt resolves the name and connects anew.
  void Distrust() { idle_->Clear(); }
  void TryAnotherAddress() { ++first_address_; }

  // Null unless calls are to take it now.
  Transport* fallback_now() const {
    MutexLock lock(mutex_);
    return Clock::now() < fall_back_until_ ? fallback_.get() : nullptr;
  }

  // Returns whether there is a fallback.
  bool FallBack() {
    MutexLock lock(mutex_);
    if (Clock::now() >= fall_back_until_) fall_back_until_ = pauses_.ScheduleNext();
    return fallback_ != nullptr;
  }

  void NoteGreeted() {
    MutexLock lock(mutex_);
    pauses_ = Retry(kOnTheFallback, kLongestWait);
    fall_back_until_ = {};
  }

 private:
  const HostPort address_;
  const SharedSecurity security_;
  const std::shared_ptr<Transport> fallback_;
  const std::shared_ptr<IdlePool<Stream>> idle_ =
      IdlePool<Stream>::Create(kMostIdleStreams, kIdleStreamLifetime);
  std::atomic<size_t> first_address_ = 0;

  mutable Mutex mutex_;
  Retry pauses_ ABSL_GUARDED_BY(mutex_){kOnTheFallback, kLongestWait};
  Deadline fall_back_until_ ABSL_GUARDED_BY(mutex_) = {};
};

// How far an attempt has come.
enum class Progress { kConnecting, kGreeting, kCalling };

// The request goes out from the message's own memory, and the reply is read into its final buffer.
class TcpExchange final : public Exchange {
 public:
  TcpExchange(TcpTransport& transport, const Attempt& attempt)
      : transport_(transport),
        call_(attempt.call),
        request_memory_(attempt.request.owner),
        stream_(transport.TakeIdle()),
        dialer_(stream_ ? nullptr : transport.Dial()) {
    const std::string_view path = attempt.method;
    if (const std::string token = transport.security().token(); !token.empty())
      authorization_ = kTokenPrefix + token;
    request_head_ = {static_cast<uint32_t>(attempt.request.size()),
                     static_cast<uint32_t>(attempt.reply_bytes), static_cast<uint16_t>(path.size()),
                     static_cast<uint16_t>(authorization_.size())};
    unsent_ = {std::as_bytes(std::span(&request_head_, 1)), std::as_bytes(std::span(path)),
               std::as_bytes(std::span(authorization_))};
    unsent_.insert(unsent_.end(), attempt.request.fragments.begin(),
                   attempt.request.fragments.end());
  }

  // Closing alone would not reach the shard while a forked child holds a copy of the socket.
  ~TcpExchange() override {
    if (stream_) shutdown(stream_->socket(), SHUT_RDWR);
  }

  std::shared_ptr<const Progress> progress() const { return progress_; }

  pollfd wanted() const override {
    if (!stream_) return dialer_->wanted();
    const bool has_begun = *progress_ == Progress::kCalling;
    return {stream_->socket(), has_begun ? stream_->wanted() : int16_t{POLLOUT}, 0};
  }

  size_t bytes_to_move() const override {
    if (!stream_) return 0;
    if (!unsent_.empty()) return request_head_.message_bytes;
    return body_ ? unread_.size() : request_head_.reply_bytes;
  }

  std::optional<Arrival> Advance() override {
    if (!stream_) {
      const absl::StatusOr<bool> ready = dialer_->Advance();
      if (dialer_->is_connected()) *progress_ = Progress::kGreeting;
      if (!ready.ok())
        return Arrival{call_, transport_.security().Reconsider(ready.status()),
                       dialer_->is_connected() && transport_.FallBack()};
      if (!*ready) return std::nullopt;
      transport_.NoteGreeted();
      stream_ = dialer_->TakeStream();
    }
    *progress_ = Progress::kCalling;
    const absl::StatusOr<bool> answered = Transfer(*stream_);
    if (answered.ok() && !*answered) return std::nullopt;
    if (!answered.ok()) {
      transport_.Distrust();
      return Arrival{call_, answered.status()};
    }
    transport_.Return(*std::move(stream_));
    stream_.reset();
    return Arrival{call_, Reply()};
  }

 private:
  absl::StatusOr<bool> Transfer(Stream& stream) {
    EMBANK_ASSIGN_OR_RETURN(const bool sent, stream.Write(unsent_));
    if (!sent) return false;
    absl::StatusOr<bool> read = stream.Read(unread_);
    if (body_ || !read.value_or(false)) return read;
    if (reply_head_.body_bytes > 2 * kMaxRequestBytes)
      return absl::UnavailableError("its reply is too large");
    body_ = AllocateBuffer(reply_head_.body_bytes);
    unread_ = {body_.get(), reply_head_.body_bytes};
    return stream.Read(unread_);
  }

  absl::StatusOr<Message> Reply() {
    if (reply_head_.code == 0) return Message{{{body_.get(), reply_head_.body_bytes}}, body_};
    return transport_.security().Reconsider(ErrorInReply(
        reply_head_.code, {reinterpret_cast<const char*>(body_.get()), reply_head_.body_bytes}));
  }

  TcpTransport& transport_;
  const size_t call_;
  const std::shared_ptr<const void> request_memory_;
  std::optional<Stream> stream_;
  const std::unique_ptr<TcpDialer> dialer_;  // Null if there was an idle stream.
  const std::shared_ptr<Progress> progress_ = std::make_shared<Progress>(Progress::kConnecting);
  std::string authorization_;
  tcp::RequestHead request_head_;
  Stream::Outgoing unsent_;
  tcp::ReplyHead reply_head_;
  Buffer body_;
  std::span<std::byte> unread_ = std::as_writable_bytes(std::span(&reply_head_, 1));
};

class TcpChannel : public Channel {
 public:
  explicit TcpChannel(TcpTransport& transport) : transport_(transport) {}

  bool Send(const Attempt& attempt, Inboxes& inboxes) override {
    if (attempt.follows_silence && latest_) NoteSilence();
    if (Transport* const fallback = transport_.fallback_now()) {
      if (!fallback_) fallback_ = fallback->Open();
      latest_.reset();
      return fallback_->Send(attempt, inboxes);
    }
    auto exchange = std::make_unique<TcpExchange>(transport_, attempt);
    latest_ = exchange->progress();
    inboxes.Of<SocketInbox>().Start(std::move(exchange));
    return true;
  }

  // Some proxies take a greeting that they do not understand, and say nothing.
  void NoteSilence() override {
    if (!latest_) return fallback_->NoteSilence();
    transport_.Distrust();
    if (*latest_ == Progress::kConnecting) transport_.TryAnotherAddress();
    if (*latest_ == Progress::kGreeting) transport_.FallBack();
  }

 private:
  TcpTransport& transport_;
  std::shared_ptr<const Progress> latest_;  // Null if the latest attempt took the fallback.
  std::shared_ptr<Channel> fallback_;
};

std::shared_ptr<Channel> TcpTransport::Open() { return std::make_shared<TcpChannel>(*this); }

}  // namespace

std::shared_ptr<Transport> MakeTcpTransport(const std::string& address, SharedSecurity security,
                                            std::shared_ptr<Transport> fallback) {
  return std::make_shared<TcpTransport>(*ParseHostPort(address), std::move(security),
                                        std::move(fallback));
}

}  // namespace embank::wire
