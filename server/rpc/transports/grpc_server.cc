#include "server/rpc/transports/grpc_server.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <embank/limits.h>
#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/grpc_types.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

constexpr int64_t kSmallCallBytes = 256 << 10;  // Less than a waiting call could send ahead anyway.
constexpr size_t kMostProven = 1 << 14;
constexpr std::chrono::milliseconds kWatchInterval{200};

}  // namespace

// One call. It has one operation under way at a time, or waits for memory, and lives until both its
// last operation and the call itself have ended.
class Exchanges::Exchange : public Admission::Call {
 public:
  struct Event {
    Exchange* exchange;
  };

  explicit Exchange(Exchanges& all) : all_(all) {}

  void Await() {
    context_.AsyncNotifyWhenDone(&ending_);
    all_.service_->RequestCall(&context_, &stream_, all_.queue_.get(), all_.queue_.get(),
                               &operation_);
  }

  void Handle(const Event* event, bool ok) {
    if (event == &ending_) {
      has_ended_ = true;
      if (waits_) all_.services_.shard.rounds().DropEnded();
      if (all_.admission_.Withdraw(*this)) Release();
      return Release();
    }
    switch (stage_) {
      case Stage::kAwaited:
        if (!ok) return all_.Forget(this);  // No call came, so none ends.
        all_.AwaitCall();
        return Begin();
      case Stage::kReading:
        return ok || method_->shape != Shape::kConversation ? Dispatch() : Finish(absl::OkStatus());
      case Stage::kWriting:
        if (!ok) return Release();
        return method_->shape == Shape::kConversation ? Admit() : Pause();
      case Stage::kPausing:
        return has_ended_ ? Release() : Answer();
      case Stage::kFinishing:
        if (ok && record_.code == absl::StatusCode::kOk && !peer_.empty())
          all_.Prove(std::move(peer_));
        if (!ok && record_.code == absl::StatusCode::kOk)
          record_.code = absl::StatusCode::kCancelled;
        return Release();
    }
  }

 private:
  enum class Stage { kAwaited, kReading, kWriting, kPausing, kFinishing };

  absl::string_view Metadata(const char* key) const {
    const auto found = context_.client_metadata().find(key);
    if (found == context_.client_metadata().end()) return {};
    return {found->second.data(), found->second.size()};
  }

  void Begin() {
    record_.began = Clock::now();
    method_ = FindMethod(context_.method());
    if (method_ == nullptr)
      return Finish(absl::UnimplementedError("no method " + Quote(context_.method())));
    record_.path = method_->path;
    const absl::string_view header = Metadata(wire::kTokenKey);
    absl::Status allowed = all_.guard_.Check(all_.guard_.RightsOf(header), method_->need);
    if (method_->lane == Lane::kFromCoordinator) allowed.Update(all_.guard_.CheckFellow(header));
    if (!allowed.ok()) {
      all_.refused_.Log(absl::StrCat("refused ", method_->path, " from ", context_.peer(), ": ",
                                     allowed.message()));
      return Finish(allowed);
    }
    if (method_->need == Need::kNothing)
      return all_.admission_.Request(*this, Admission::Caller::kAnonymous, kMaxRequestBytes);

    int64_t bytes = 0;
    if (!absl::SimpleAtoi(Metadata(wire::kBytesKey), &bytes) || bytes < 0) bytes = kMaxRequestBytes;
    if (bytes <= kSmallCallBytes || method_->shape == Shape::kConversation) return Admit();
    std::string peer = context_.peer();
    const bool proven = all_.IsProven(peer);
    if (!proven) peer_ = std::move(peer);
    all_.admission_.Request(*this, proven ? Admission::Caller::kProven : Admission::Caller::kNew,
                            std::min(bytes, 2 * kMaxRequestBytes));
  }

  void Admit() override {
    stage_ = Stage::kReading;
    stream_.Read(&request_, &operation_);
  }

  void Shed() override {
    all_.shed_.Log("too many calls wait for memory, so some are told to try again");
    context_.AddTrailingMetadata(wire::kBusyKey, "1");
    Finish(absl::UnavailableError("it is busy: too many calls are waiting for memory"));
  }

  void Evict() override {
    all_.shed_.Log(absl::StrCat("cut off a slow call from ", context_.peer(),
                                ", because others were waiting"));
    context_.TryCancel();
  }

  void Dispatch() {
    all_.admission_.BeginWork(*this);
    if (!request_.Valid() && (has_ended_ || context_.deadline() < std::chrono::system_clock::now()))
      return Finish(absl::CancelledError("the call ended before its request came"));
    record_.request_bytes += request_.Length();
    if (method_->lane == Lane::kInline || method_->lane == Lane::kWaiting) return Answer();
    // These are few or small, and some wait for calls that need memory themselves.
    if (method_->lane != Lane::kSlow) all_.admission_.Release(*this);
    const absl::Status queued = CatchExhaustion("it", [&] {
      all_.QueueOf(method_->lane).Add([this] { Answer(); });
      return absl::OkStatus();
    });
    if (!queued.ok()) Finish(queued);
  }

  void Answer() {
    const absl::Status status = CatchExhaustion("it", [&]() -> absl::Status {
      EMBANK_ASSIGN_OR_RETURN(const wire::Message request, wire::FromGrpc(request_));
      if (method_->shape == Shape::kWatch) return Report(request);
      request_.Clear();
      if (method_->lane != Lane::kWaiting) {
        Send(method_->handle(all_.services_, request));
        return absl::OkStatus();
      }
      all_.admission_.Release(*this);  // Or the parts that it waits for might never be read.
      waits_ = true;
      return method_->begin(
          all_.services_, request,
          {[this] { return has_ended_.load(); }, [this](const Reply& reply) { Send(reply); }});
    });
    if (!status.ok()) Finish(status);
  }

  // Sends a watch's answer, if it has changed.
  absl::Status Report(const wire::Message& request) {
    all_.admission_.Release(*this);
    EMBANK_RETURN_IF_ERROR(CheckLimit("bytes", static_cast<int64_t>(request.size()), 1024));
    EMBANK_ASSIGN_OR_RETURN(const wire::Message reply, method_->handle(all_.services_, request));
    auto bytes = wire::ArrayReader(reply.fragments).Read<char>(reply.size());
    if (reported_ == bytes) {
      Pause();
    } else {
      reported_ = std::move(bytes);
      Send(reply);
    }
    return absl::OkStatus();
  }

  void Pause() {
    stage_ = Stage::kPausing;
    alarm_.emplace().Set(all_.queue_.get(), std::chrono::system_clock::now() + kWatchInterval,
                         &operation_);
  }

  void Send(const Reply& reply) {
    if (!reply.ok()) return Finish(reply.status());
    grpc::ByteBuffer bytes;
    const absl::Status packed = CatchExhaustion("it", [&] {
      bytes = wire::ToGrpc(*reply);
      return absl::OkStatus();
    });
    // The call has taken effect, so failing now must not look like a refusal.
    if (!packed.ok()) return Finish(absl::UnavailableError(packed.message()));
    record_.reply_bytes += reply->size();
    all_.admission_.BeginReply(*this, static_cast<int64_t>(reply->size()));
    if (method_->shape == Shape::kUnary) {
      stage_ = Stage::kFinishing;
      stream_.WriteAndFinish(bytes, grpc::WriteOptions(), grpc::Status::OK, &operation_);
    } else {
      stage_ = Stage::kWriting;
      stream_.Write(bytes, &operation_);
    }
  }

  void Finish(const absl::Status& status) {
    record_.code = status.code();
    stage_ = Stage::kFinishing;
    stream_.Finish(wire::ToGrpc(status), &operation_);
  }

  void Release() {
    if (--holds_ > 0) return;
    all_.admission_.Release(*this);
    if (record_.path != nullptr) all_.metrics_.Count(record_);
    all_.Forget(this);
  }

  Exchanges& all_;
  Stage stage_ = Stage::kAwaited;
  const Method* method_ = nullptr;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer request_;
  EndedCall record_;
  std::string peer_;  // If this call would prove its connection.
  std::optional<std::vector<char>> reported_;
  std::optional<grpc::Alarm> alarm_;

  Event operation_{this};
  Event ending_{this};
  std::atomic<int> holds_ = 2;
  std::atomic<bool> waits_ = false;  // In the shard's rounds.
  std::atomic<bool> has_ended_ = false;
};

Exchanges::Exchanges(grpc::ServerBuilder& builder, Services services, const Guard& guard,
                     Metrics& metrics, int64_t memory_for_calls)
    : services_(std::move(services)),
      guard_(guard),
      metrics_(metrics),
      admission_({.bytes = memory_for_calls}, metrics.admission()),
      service_(std::make_unique<grpc::AsyncGenericService>()),
      queue_(builder.AddCompletionQueue()) {
  builder.RegisterAsyncGenericService(service_.get());
}

Exchanges::~Exchanges() = default;

void Exchanges::Start() {
  for (size_t i = std::clamp<size_t>(UsableCores(), 2, 32); i > 0; --i) {
    AwaitCall();
    pollers_.emplace_back([this] { Poll(); });
  }
}

// Nothing may be started on a queue that has been shut down.
void Exchanges::WaitUntilAllHaveEnded() {
  std::unique_lock lock(mutex_);
  all_ended_.wait(lock, [this] { return living_ == 0; });
}

void Exchanges::Stop() {
  queue_->Shutdown();
  for (std::thread& thread : pollers_) thread.join();
  Poll();
}

void Exchanges::AwaitCall() {
  {
    std::lock_guard lock(mutex_);
    ++living_;
  }
  (new Exchange(*this))->Await();
}

void Exchanges::Poll() {
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) {
    const auto* event = static_cast<Exchange::Event*>(tag);
    event->exchange->Handle(event, ok);
  }
}

void Exchanges::Forget(Exchange* exchange) {
  delete exchange;
  std::lock_guard lock(mutex_);
  if (--living_ == 0) all_ended_.notify_all();
}

WorkQueue& Exchanges::QueueOf(Lane lane) {
  if (lane == Lane::kSlow) return slow_lane_;
  return lane == Lane::kCoordinator ? coordinator_lane_ : from_coordinator_lane_;
}

bool Exchanges::IsProven(const std::string& peer) {
  std::lock_guard lock(mutex_);
  return proven_.contains(peer);
}

void Exchanges::Prove(std::string peer) {
  std::lock_guard lock(mutex_);
  if (proven_.size() == kMostProven)
    proven_.clear();  // Those still open soon prove themselves again.
  proven_.insert(std::move(peer));
}

}  // namespace embank
