#include "server/rpc/dispatcher.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/exhaustion.h"
#include "common/base/text.h"

namespace embank {
namespace {

constexpr int64_t kSmallCallBytes = 256 << 10;  // Less than a waiting call could send ahead anyway.
// gRPC may triple a message by escaping it, and turns one of over 8 KiB into an error of its own.
constexpr size_t kMostErrorBytes = 2048;
constexpr size_t kMostProven = 1 << 14;

}  // namespace

Dispatcher::Dispatcher(Services services, Guard guard, Metrics& metrics, int64_t memory_for_calls)
    : services_(std::move(services)),
      guard_(std::move(guard)),
      metrics_(metrics),
      admission_({.bytes = memory_for_calls}, metrics.admission()) {}

bool Dispatcher::IsProven(const std::string& connection) {
  MutexLock lock(mutex_);
  return proven_.contains(connection);
}

void Dispatcher::Prove(std::string connection) {
  MutexLock lock(mutex_);
  // Those that are still open soon prove themselves again.
  if (proven_.size() == kMostProven) proven_.clear();
  proven_.insert(std::move(connection));
}

void IncomingCall::Begin(const Header& header) {
  record_.transport = transport_.label;
  record_.began = Clock::now();
  is_small_ = header.bytes && *header.bytes <= kSmallCallBytes;
  const absl::Status allowed = CatchExhaustion("it", [&] { return Allow(header); });
  if (!allowed.ok()) return Fail(allowed);
  transport_.needs_admission ? AskForMemory(header.bytes) : ReadRequest();
}

absl::Status IncomingCall::Allow(const Header& header) {
  method_ = FindMethod(header.path);
  if (!transport_.carries_every_method &&
      (method_ == nullptr || !method_->MayRunOnItsReader() ||
       method_->shape == Shape::kConversation || method_->shape == Shape::kWatch)) {
    return absl::UnimplementedError(
        absl::StrCat("no method ", Quote(header.path), " on ", transport_.name));
  }
  if (method_ == nullptr) return absl::UnimplementedError("no method " + Quote(header.path));
  record_.path = method_->path;

  absl::Status allowed = dispatcher_.guard_.Check(header.rights, method_->need);
  if (allowed.ok()) return allowed;
  if (const std::string connection = Connection(); !connection.empty()) {
    dispatcher_.refused_.Log(
        absl::StrCat("refused ", method_->path, " from ", connection, ": ", allowed.message()));
  }
  return allowed;
}

void IncomingCall::AskForMemory(std::optional<int64_t> declared_bytes) {
  Admission::Caller caller = Admission::Caller::kAnonymous;
  int64_t bytes = kMaxRequestBytes;
  if (method_->need != Need::kNothing) {
    bytes = std::min(declared_bytes.value_or(kMaxRequestBytes), 2 * kMaxRequestBytes);
    if (bytes <= kSmallCallBytes || method_->shape == Shape::kConversation) return ReadRequest();
    std::string connection = Connection();
    const bool is_proven = dispatcher_.IsProven(connection);
    if (!is_proven) unproven_connection_ = std::move(connection);
    caller = is_proven ? Admission::Caller::kProven : Admission::Caller::kNew;
    if (method_->KeepsCopies()) caller = Admission::Caller::kFellow;
  }
  asked_for_memory_ = true;
  dispatcher_.admission_.Request(*this, caller, bytes);
}

void IncomingCall::Shed() {
  dispatcher_.shed_.Log("too many calls wait for memory, so some are told to try again");
  MarkBusy();
  Fail(absl::UnavailableError("it is busy: too many calls are waiting for memory"));
}

void IncomingCall::Evict() {
  dispatcher_.shed_.Log(
      absl::StrCat("cut off a slow call from ", Connection(), ", because others were waiting"));
  CutOff();
}

void IncomingCall::Dispatch(absl::StatusOr<Request> request) {
  if (asked_for_memory_) dispatcher_.admission_.BeginWork(*this);
  if (!request.ok()) return Fail(request.status());
  record_.request_bytes += request->message.size();
  if (method_->shape == Shape::kGroup) {
    waits_for_group_ = true;
  } else if (method_->MayWaitForOtherCalls()) {
    ReleaseMemory();
  }
  const std::chrono::milliseconds delay = method_->executor == Executor::kWriter
                                              ? dispatcher_.services_.shard.committer().delay()
                                              : std::chrono::milliseconds(0);
  WorkQueue* const queue = ChooseQueue(delay.count() > 0);
  if (queue == nullptr) {
    std::this_thread::sleep_for(delay);
    return RunHandler(*std::move(request));
  }
  const absl::Status queued = CatchExhaustion("it", [&] {
    queue->Add([this, due = Clock::now() + delay, request = *std::move(request)]() mutable {
      std::this_thread::sleep_until(due);
      RunHandler(std::move(request));
    });
    return absl::OkStatus();
  });
  if (!queued.ok()) Fail(queued);
}

WorkQueue* IncomingCall::ChooseQueue(bool is_slowed) const {
  if (method_->executor == Executor::kInline) return nullptr;
  if (method_->executor == Executor::kSlow) return &dispatcher_.slow_;
  if (method_->executor == Executor::kQuery) return &dispatcher_.queries_;
  if (method_->executor == Executor::kFromCoordinator) return &dispatcher_.from_coordinator_;
  if (method_->executor == Executor::kCoordinator) return &dispatcher_.coordinator_;
  if (!transport_.shares_threads) return nullptr;
  if (is_slowed) return &dispatcher_.slowed_;
  // A small part may complete a large round, and joining waits for one.
  const bool is_of_group = method_->shape == Shape::kGroup || method_->path == wire::kJoinGroup;
  return is_small_ && !is_of_group ? nullptr : &dispatcher_.rows_;
}

void IncomingCall::RunHandler(Request request) {
  if (method_->shape == Shape::kGroup) ReleaseMemory();  // From here on, the rounds count it.
  Services services = dispatcher_.services_;
  services.reply_memory = std::move(request.reply_memory);
  services.outputs = request.outputs;
  const absl::Status status = CatchExhaustion("it", [&] {
    return method_->handle(
        services, request.message,
        {[this] { return is_caller_gone(); }, [this](const Reply& reply) { Answer(reply); }, this});
  });
  if (!status.ok()) Fail(status);
}

void IncomingCall::Answer(const Reply& reply) {
  if (!reply.ok()) return Fail(reply.status());
  const size_t bytes = reply->size();
  record_.reply_bytes += bytes;
  if (asked_for_memory_) dispatcher_.admission_.BeginReply(*this, static_cast<int64_t>(bytes));
  const absl::Status sent = CatchExhaustion("it", [&] { return SendReply(*reply); });
  // The call has taken effect, so failing now must not look like a refusal.
  if (!sent.ok()) Fail(absl::UnavailableError(sent.message()));
}

void IncomingCall::Fail(const absl::Status& error) {
  record_.code = error.code();
  SendError(error.message().size() <= kMostErrorBytes
                ? error
                : absl::Status(error.code(), Shorten(error.message(), kMostErrorBytes)));
}

bool IncomingCall::NoteCallerGone() {
  is_caller_gone_ = true;
  if (waits_for_group_) dispatcher_.services_.shard.rounds().Drop(this);
  if (!asked_for_memory_ || !dispatcher_.admission_.Withdraw(*this)) return false;
  unproven_connection_.clear();
  return true;
}

void IncomingCall::NoteReplyLost() {
  if (record_.code == absl::StatusCode::kOk) record_.code = absl::StatusCode::kCancelled;
}

void IncomingCall::ReleaseMemory() {
  if (asked_for_memory_) dispatcher_.admission_.Release(*this);
}

void IncomingCall::End() {
  if (record_.code == absl::StatusCode::kOk && !unproven_connection_.empty())
    dispatcher_.Prove(std::move(unproven_connection_));
  ReleaseMemory();
  if (record_.path != nullptr) dispatcher_.metrics_.Count(record_);
}

}  // namespace embank
