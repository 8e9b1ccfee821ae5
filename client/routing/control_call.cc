#include "client/routing/control_call.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>

#include "client/routing/attempts.h"
#include "common/threads/deadline.h"
#include "common/transport/call.h"
#include "common/wire/convert.h"

namespace embank::internal {

namespace {

// One call's result. It has an outcome if the shard answered.
struct Exchange {
  absl::StatusOr<Outcome> outcome;
  bool refused;  // It had no effect.
  std::string address;
};

Exchange Read(const wire::Call& call, const absl::Status& failure) {
  v1::ControlReply reply;
  const absl::Status status = failure.ok() ? wire::DecodeReply(call, reply).status() : failure;
  return {status.ok() ? absl::StatusOr<Outcome>(wire::FromProto(reply.outcome())) : status,
          call.refused && !IsTransient(status), call.endpoint->address()};
}

Outcome Repeat(absl::Duration timeout, absl::FunctionRef<Exchange(absl::Duration)> call) {
  Deadline deadline = After(timeout);
  Outcome last;
  for (bool heard = false;; heard = true) {
    const Deadline next_call = After(absl::Milliseconds(20));
    const auto [outcome, refused, address] = call(Until(deadline));
    // The last call is cut short by the deadline; what the one before it found is the real cause.
    if (absl::IsDeadlineExceeded(outcome.status()) && !last.status.ok()) return last;
    if (!outcome.ok())
      return refused ? Outcome::Done(outcome.status()) : Outcome::Waiting(outcome.status());
    if (outcome->done) return *outcome;
    // Another coordinator counts from another number.
    if (heard && outcome->progress != last.progress) deadline = After(timeout);
    last = *outcome;
    std::this_thread::sleep_until(std::min(next_call, deadline));
    if (Clock::now() < deadline) continue;
    last.status.Update(absl::DeadlineExceededError(
        absl::StrCat("shard ", address, " reported no progress in time")));
    return last;
  }
}

}  // namespace

uint32_t ControlWaitMs(absl::Duration timeout) { return wire::ToWaitMs(timeout / 16); }

Outcome RunControlCall(wire::Endpoint& endpoint, const char* method, const wire::Message& request,
                       absl::Duration timeout) {
  return Repeat(timeout, [&](absl::Duration time_left) {
    wire::Call call{&endpoint, request};
    wire::CallAll(method, {&call, 1}, {.timeout = time_left});
    return Read(call, absl::OkStatus());
  });
}

Outcome RunOnCoordinator(Router& router, const char* method, const wire::Message& request,
                         const std::function<void(const Outcome&)>& observe) {
  return Repeat(router.timeout(), [&](absl::Duration time_left) {
    for (Attempts attempts(router, time_left);;) {
      const std::shared_ptr<const Cluster> cluster = attempts.cluster();
      wire::Call call{&cluster->coordinator(), request};
      const absl::Status status = attempts.Call(method, {&call, 1});
      if (status.ok() && !call.reply.ok()) continue;
      Exchange exchange = Read(call, status);
      if (observe && exchange.outcome.ok()) observe(*exchange.outcome);
      return exchange;
    }
  });
}

}  // namespace embank::internal
