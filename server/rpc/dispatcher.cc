#include "server/rpc/dispatcher.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/exhaustion.h"
#include "common/base/text.h"

namespace embank {
namespace {

constexpr int64_t kSmallCallBytes = 256 << 10;  // Less than a waiting call could send ahead anyway.
constexpr size_t kMostProven = 1 << 14;

}  // namespace

Dispatcher::Dispatcher(Services services, Guard guard, Metrics& metrics, int64_t memory_for_calls)
    : services_(std::move(services)),
      guard_(std::move(guard)),
      metrics_(metrics),
      admission_({.bytes = memory_for_calls}, metrics.admission()) {}

WorkQueue& Dispatcher::QueueOf(Executor executor) {
  if (executor == Executor::kSlow) return slow_;
  return executor == Executor::kCoordinator ? coordinator_ : from_coordinator_;
}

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
  const absl::Status allowed = CatchExhaustion("it", [&] { return Allow(header); });
  if (!allowed.ok()) return Fail(allowed);
  transport_.needs_admission ? AskForMemory(header.bytes) : ReadRequest();
}

absl::Status IncomingCall::Allow(const Header& header) {
  method_ = FindMethod(header.path);
  if (!transport_.carries_every_method &&
      (method_ == nullptr || method_->executor != Executor::kInline ||
       method_->shape != Shape::kUnary)) {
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
  if (method_->MayWaitForOtherCalls()) ReleaseMemory();
  if (method_->shape == Shape::kGroup) waits_for_group_ = true;
  if (method_->executor == Executor::kInline) return RunHandler(*std::move(request));

  const absl::Status queued = CatchExhaustion("it", [&] {
    dispatcher_.QueueOf(method_->executor).Add([this, request = *std::move(request)]() mutable {
      RunHandler(std::move(request));
    });
    return absl::OkStatus();
  });
  if (!queued.ok()) Fail(queued);
}

void IncomingCall::RunHandler(Request request) {
  Services services = dispatcher_.services_;
  services.reply_memory = std::move(request.reply_memory);
  services.outputs = request.outputs;
  const absl::Status status = CatchExhaustion("it", [&] {
    return method_->handle(
        services, request.message,
        {[this] { return is_caller_gone(); }, [this](const Reply& reply) { Answer(reply); }});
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
  SendError(error);
}

bool IncomingCall::NoteCallerGone() {
  is_caller_gone_ = true;
  if (waits_for_group_) dispatcher_.services_.shard.rounds().DropEnded();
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
