#include <algorithm>
#include <list>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <absl/strings/match.h>
#include <embank/interrupt.h>
#include <grpc/support/time.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/generic/generic_stub.h>

#include "common/model/outcome.h"
#include "common/net/grpc_types.h"
#include "common/net/tls_diagnosis.h"
#include "common/threads/deadline.h"
#include "common/transport/transports.h"
#include "common/wire/methods.h"

namespace embank::wire {
namespace {

constexpr absl::Duration kFirstBackoff = absl::Milliseconds(5);
constexpr absl::Duration kLongestBackoff = absl::Milliseconds(250);
constexpr absl::Duration kLongestDiagnosis = absl::Milliseconds(500);

gpr_timespec ToGrpc(Deadline deadline) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(absl::ToInt64Nanoseconds(Until(deadline)), GPR_TIMESPAN));
}

// How long an attempt may go unanswered before another joins it: long enough for a slow link, and
// short enough for several attempts to fit in the timeout.
absl::Duration Patience(const Call& call, absl::Duration timeout) {
  const double mebibytes = static_cast<double>(call.request.size() + call.reply_bytes) / (1 << 20);
  return std::clamp(timeout / 8, absl::Milliseconds(100),
                    kLongestControlWait + absl::Seconds(0.5 + mebibytes));
}

// gRPC wraps the reason for a failed connection in layers of its own.
std::string InnermostReason(const std::string& message) {
  const std::string marker = "Failed to connect to remote host: ";
  const size_t start = message.rfind(marker);
  return start == std::string::npos ? message : message.substr(start + marker.size());
}

// Whether something answered at the address, but no HTTP/2 connection came of it.
bool MayBeAboutTls(const std::string& message) {
  return absl::StrContains(message, "failed to connect to all addresses") &&
         !absl::StrContains(message, "Failed to connect to remote host");
}

// A shard never answers CANCELLED itself: gRPC does, when the shard stops or gives up on a call.
bool IsConnectionFailure(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status);
}

struct Attempt {
  size_t call = 0;
  std::list<Attempt>::iterator self;
  std::shared_ptr<grpc::Channel> channel;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer reply;
  grpc::Status status;
};

struct InFlight {
  grpc::CompletionQueue queue;
  std::list<Attempt> attempts;

  // Whether everything ended by `deadline`. The queue has been shut down.
  bool Drain(Deadline deadline) {
    void* tag = nullptr;
    bool ok = false;
    auto event = grpc::CompletionQueue::GOT_EVENT;
    while (event == grpc::CompletionQueue::GOT_EVENT) {
      event = queue.AsyncNext(&tag, &ok, ToGrpc(deadline));
    }
    return event == grpc::CompletionQueue::SHUTDOWN;
  }
};

// gRPC ends a cancelled call only after the socket write under way, which a frozen shard never
// accepts. The caller must not wait for that, so a thread of its own does.
void Abandon(std::unique_ptr<InFlight> in_flight) {
  for (Attempt& attempt : in_flight->attempts) attempt.context.TryCancel();
  in_flight->queue.Shutdown();
  if (in_flight->Drain(After(absl::Milliseconds(10)))) return;
  std::thread([stuck = std::move(in_flight)] {
    while (!stuck->Drain(After(kLongestWait))) {
    }
  }).detach();
}

class FanOut {
 public:
  FanOut(Round& round, std::span<const size_t> which)
      : round_(round), states_(round.calls.size()), unfinished_(which.size()) {
    for (size_t index : which) states_[index].finished = false;
  }

  ~FanOut() { Abandon(std::move(in_flight_)); }

  void Run(absl::FunctionRef<bool()> is_futile) {
    while (unfinished_ > 0 && !round_.IsOver()) {
      const Deadline wake = std::min(StartDueAttempts(), Clock::now() + InterruptScope::kInterval);
      void* tag = nullptr;
      bool ok = false;
      if (in_flight_->queue.AsyncNext(&tag, &ok, ToGrpc(wake)) ==
          grpc::CompletionQueue::GOT_EVENT) {
        const auto* finished = static_cast<Attempt*>(tag);
        std::list<Attempt> taken;
        taken.splice(taken.end(), in_flight_->attempts, finished->self);
        Handle(*finished);
      } else if (is_futile()) {
        break;
      }
    }
    for (size_t i = 0; i < round_.calls.size(); ++i) {
      if (!states_[i].finished) GiveUp(i);
    }
  }

 private:
  struct State {
    bool finished = true;
    Deadline next_attempt = {};
    absl::Duration backoff = kFirstBackoff;
    std::shared_ptr<grpc::Channel> channel;  // Of the latest attempt.
    int in_flight = 0;
    std::string failure;  // Why a connection last failed.
    Deadline failed_at = {};
  };

  // Returns when it should next be called.
  Deadline StartDueAttempts() {
    const Deadline now = Clock::now();
    Deadline wake = std::min(round_.deadline, round_.call_off_at);
    for (size_t i = 0; i < round_.calls.size(); ++i) {
      if (states_[i].finished) continue;
      if (states_[i].next_attempt <= now) {
        if (states_[i].channel) round_.Doubt();  // This is not its first attempt.
        if (round_.IsCalledOff()) return now;
        Start(i);
      }
      wake = std::min(wake, states_[i].next_attempt);
    }
    return wake;
  }

  void Start(size_t index) {
    Call& call = round_.calls[index];
    State& state = states_[index];
    if (state.in_flight > 0) call.endpoint->Distrust(state.channel);
    state.channel = call.endpoint->channel();
    const grpc::ByteBuffer request = wire::ToGrpc(call.request);

    Attempt& attempt = in_flight_->attempts.emplace_front();
    attempt.call = index;
    attempt.self = in_flight_->attempts.begin();
    attempt.channel = state.channel;
    attempt.context.AddMetadata(kBytesKey, std::to_string(call.request.size() + call.reply_bytes));
    if (const std::string& token = call.endpoint->security()->token; !token.empty())
      attempt.context.AddMetadata(kTokenKey, kTokenPrefix + token);
    attempt.reader =
        grpc::GenericStub(attempt.channel)
            .PrepareUnaryCall(&attempt.context, round_.method, request, &in_flight_->queue);
    attempt.reader->StartCall();
    attempt.reader->Finish(&attempt.reply, &attempt.status, &attempt);

    ++call.attempts;
    ++state.in_flight;
    state.next_attempt = round_.options.repeat == Repeat::kNever
                             ? round_.deadline
                             : After(Patience(call, round_.options.timeout) * state.in_flight);
  }

  void Handle(const Attempt& attempt) {
    Call& call = round_.calls[attempt.call];
    State& state = states_[attempt.call];
    --state.in_flight;
    if (state.finished) return;

    absl::Status status = FromGrpc(attempt.status);
    if (IsConnectionFailure(status) &&
        attempt.context.GetServerTrailingMetadata().count(kBusyKey) == 0)
      call.endpoint->Distrust(attempt.channel);
    if (IsConnectionFailure(status) && MayBeAboutTls(attempt.status.error_message())) {
      absl::Status cause = DiagnoseTls(call.endpoint->address(), *call.endpoint->security(),
                                       std::min(Until(round_.deadline), kLongestDiagnosis));
      if (!cause.ok()) status = std::move(cause);
    }
    if (IsConnectionFailure(status)) {
      state.failure = InnermostReason(attempt.status.error_message());
      state.failed_at = Clock::now();
      state.next_attempt = After(state.backoff);
      state.backoff = std::min(2 * state.backoff, kLongestBackoff);
      if (round_.options.repeat == Repeat::kNever) GiveUp(attempt.call);
      return;
    }
    state.finished = true;
    --unfinished_;
    round_.Answer(attempt.call, status.ok() ? FromGrpc(attempt.reply) : status);
  }

  void GiveUp(size_t index) {
    Call& call = round_.calls[index];
    State& state = states_[index];
    // A connection that is still being made is left to finish, for the next call's sake.
    if (state.in_flight > 0 && !round_.IsCalledOff() &&
        state.channel->GetState(false) == GRPC_CHANNEL_READY) {
      call.endpoint->Distrust(state.channel);
    }
    // A recent failure counts even if the timeout caught the next attempt in flight.
    const bool unreachable = !state.failure.empty() &&
                             absl::FromChrono(Clock::now() - state.failed_at) < 2 * kLongestBackoff;
    round_.GiveUp(index, unreachable ? state.failure : "");
    state.finished = true;
    --unfinished_;
  }

  Round& round_;
  std::unique_ptr<InFlight> in_flight_ = std::make_unique<InFlight>();
  std::vector<State> states_;
  size_t unfinished_;
};

}  // namespace

void CallOverGrpc(Round& round, std::span<const size_t> which,
                  absl::FunctionRef<bool()> is_futile) {
  if (!which.empty()) FanOut(round, which).Run(is_futile);
}

}  // namespace embank::wire
