#include "client/routing/control_call.h"

#include <algorithm>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>

#include "client/routing/attempts.h"
#include "common/threads/retry.h"
#include "common/transport/call.h"
#include "common/wire/convert.h"

namespace embank::internal {

namespace {

// One call's result. It has an outcome if the shard answered.
struct ControlResult {
  absl::StatusOr<Outcome> outcome;
  bool refused;  // It had no effect.
  std::string address;
};

ControlResult Read(const wire::Call& call, const absl::Status& failure) {
  v1::ControlReply reply;
  const absl::Status status = failure.ok() ? wire::DecodeReply(call, reply).status() : failure;
  return {status.ok() ? absl::StatusOr<Outcome>(wire::FromProto(reply.outcome())) : status,
          call.refused && !IsTransient(status), call.endpoint->address()};
}

Outcome RepeatUntilDone(absl::Duration timeout,
                        absl::FunctionRef<ControlResult(absl::Duration)> call) {
  Retry retry({absl::Milliseconds(20)}, timeout);
  Outcome last;
  for (bool heard = false;; heard = true) {
    const Deadline started = Clock::now();
    const auto [outcome, refused, address] = call(retry.time_left());
    // The last call is cut short by the deadline; what the one before it found is the real cause.
    if (absl::IsDeadlineExceeded(outcome.status()) && !last.status.ok()) return last;
    if (!outcome.ok())
      return refused ? Outcome::Done(outcome.status()) : Outcome::Waiting(outcome.status());
    if (outcome->done) return *outcome;
    // Another coordinator counts from another number.
    if (heard && outcome->progress != last.progress) retry.NoteProgress();
    last = *outcome;
    if (retry.Pause(started)) continue;
    last.status.Update(absl::DeadlineExceededError(
        absl::StrCat("shard ", address, " reported no progress in time")));
    return last;
  }
}

}  // namespace

uint32_t ControlWaitMs(absl::Duration timeout) { return wire::ToWaitMs(timeout / 16); }

Outcome RunControlCall(wire::Endpoint& endpoint, const char* method, const wire::Message& request,
                       absl::Duration timeout) {
  return RepeatUntilDone(timeout, [&](absl::Duration time_left) {
    wire::Call call{&endpoint, request};
    wire::CallAll(method, {&call, 1}, {.timeout = time_left});
    return Read(call, absl::OkStatus());
  });
}

Outcome RunOnCoordinator(Router& router, const char* method, const wire::Message& request,
                         const std::function<void(const Outcome&)>& observe) {
  return RepeatUntilDone(router.timeout(), [&](absl::Duration time_left) {
    for (Attempts attempts(router, time_left);;) {
      const std::shared_ptr<const Cluster> cluster = attempts.cluster();
      wire::Call call{&cluster->coordinator(), request};
      const absl::Status status = attempts.Call(method, {&call, 1});
      if (status.ok() && !call.reply.ok()) continue;
      ControlResult result = Read(call, status);
      if (observe && result.outcome.ok()) observe(*result.outcome);
      return result;
    }
  });
}

}  // namespace embank::internal
