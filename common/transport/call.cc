#include "common/transport/call.h"

#include <algorithm>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include <absl/container/inlined_vector.h>
#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>

#include "common/base/text.h"
#include "common/model/outcome.h"
#include "common/threads/retry.h"
#include "common/wire/methods.h"

namespace embank::wire {
namespace {

constexpr Pauses kAfterAFailedConnection = {absl::Milliseconds(5), absl::Milliseconds(250)};

// When CallOptions::is_outdated is asked: before a repeat or after this much silence, and this
// often.
constexpr absl::Duration kLongSilence = absl::Seconds(1);
constexpr absl::Duration kOutdatedCheckInterval = absl::Milliseconds(200);

constexpr absl::Duration kTurnOfAnInbox = absl::Milliseconds(1);

std::string ShardName(const Call& call) { return "shard " + call.endpoint->address(); }

// The errors that a shard gives before it changes anything.
bool IsRefusal(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsOutOfRange(status) ||
         absl::IsNotFound(status) || absl::IsFailedPrecondition(status) ||
         absl::IsDataLoss(status) || absl::IsResourceExhausted(status) || absl::IsAborted(status) ||
         absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
         absl::IsUnimplemented(status);
}

// Every release has Describe, so a server that lacks it is no shard at all.
absl::Status ErrorFromShard(absl::string_view method, const Call& call,
                            const absl::Status& status) {
  if (!absl::IsUnimplemented(status) || method == kDescribe) return About(ShardName(call), status);
  return absl::UnimplementedError(
      absl::StrCat(ShardName(call), " lacks the call ", method, "; upgrade it"));
}

// How long an attempt may go unanswered before another joins it: long enough for a slow link, and
// short enough for several attempts to fit in the timeout.
absl::Duration Patience(const Call& call, absl::Duration timeout) {
  const double mebibytes = static_cast<double>(call.request.size() + call.reply_bytes) / (1 << 20);
  return std::clamp(timeout / 8, absl::Milliseconds(100),
                    kLongestControlWait + absl::Seconds(0.5 + mebibytes));
}

// One use of CallAll.
class WaitLoop {
 public:
  WaitLoop(const char* method, std::span<Call> calls, const CallOptions& options)
      : method_(method),
        calls_(calls),
        options_(options),
        deadline_(After(options.timeout)),
        states_(calls.size()),
        unfinished_(calls.size()) {}

  void Run() {
    for (size_t i = 0; i < calls_.size() && !InterruptScope::Interrupted(); ++i) Start(i);
    for (const Deadline end = After(options_.stay_awake); unfinished_ > 0 && Clock::now() < end;) {
      std::this_thread::yield();
      TakeArrived();
    }
    while (unfinished_ > 0 && !IsOver()) {
      const Deadline wake = std::min(SendDueAttempts(), Clock::now() + InterruptScope::kInterval);
      if (TakeNext(wake)) continue;
      TakeArrived();
      GiveUpOnFencedOff();
    }
    TakeArrived();  // Answers that are already there count even after the deadline.
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (states_[i].stage != Stage::kFinished) GiveUp(i);
    }
  }

 private:
  enum class Stage { kOnShortcut, kOnGeneral, kFinished };

  struct State {
    Stage stage = Stage::kOnGeneral;
    Deadline silent_from = Deadline::max();
    // The rest is about the general transport.
    Deadline due = {};  // When to send the next attempt.
    std::shared_ptr<Channel> channel;
    int unanswered = 0;
    std::optional<Retry> retry;  // From the first failed connection.
    std::string failure;         // Why a connection last failed.
    Deadline failed_at = {};
  };

  bool IsCalledOff() const { return Clock::now() >= call_off_at_; }
  bool IsOver() const {
    return Clock::now() >= std::min(call_off_at_, deadline_) || InterruptScope::Interrupted();
  }

  bool Send(size_t index, Channel& channel) {
    Call& call = calls_[index];
    const bool sent = channel.Send({index, method_, call.request, call.reply_bytes,
                                    options_.outputs, deadline_, states_[index].unanswered > 0},
                                   inboxes_);
    call.attempts += sent ? 1 : 0;
    return sent;
  }

  void Start(size_t index) {
    if (options_.write_request) options_.write_request(index);
    states_[index].silent_from = After(kLongSilence);
    Channel* const shortcut = calls_[index].shortcut.get();
    if (shortcut != nullptr && Send(index, *shortcut)) {
      states_[index].stage = Stage::kOnShortcut;
      states_[index].due = Deadline::max();
    } else if (!IsOver()) {
      SendOnGeneral(index);
      if (options_.write_request) TakeArrived();  // Which also sends more of the earlier requests.
    }
  }

  // Returns when it should next be called.
  Deadline SendDueAttempts() {
    const Deadline now = Clock::now();
    Deadline wake = std::min(deadline_, call_off_at_);
    for (size_t i = 0; i < calls_.size(); ++i) {
      State& state = states_[i];
      if (state.stage != Stage::kFinished && std::min(state.due, state.silent_from) <= now) {
        if (state.stage == Stage::kOnShortcut || state.channel) CallOffIfOutdated();
        if (IsCalledOff()) return now;
        if (state.stage == Stage::kOnGeneral && state.due <= now) SendOnGeneral(i);
      }
      if (state.stage == Stage::kOnGeneral) wake = std::min(wake, state.due);
    }
    return wake;
  }

  void SendOnGeneral(size_t index) {
    State& state = states_[index];
    if (!state.channel) state.channel = calls_[index].endpoint->Open();
    if (!Send(index, *state.channel)) {
      NoteFailedConnection(index, "the request could not be sent");
      return;
    }
    ++state.unanswered;
    state.due = options_.repeat != Repeat::kUntilTimeout
                    ? deadline_
                    : After(Patience(calls_[index], options_.timeout) * state.unanswered);
  }

  void CallOffIfOutdated() {
    if (!options_.is_outdated || Clock::now() < next_outdated_check_ || IsOver()) return;
    if (options_.is_outdated()) call_off_at_ = Clock::now();
    next_outdated_check_ = After(kOutdatedCheckInterval);
  }

  // A thread can block on one inbox only, and bytes move only while their inbox is waited on. So
  // where some shards take gRPC and others do not, it goes back and forth.
  bool TakeNext(Deadline until) {
    const auto& all = inboxes_.all();
    const auto expects_any = [](const auto& one) { return one->expects_any(); };
    const auto inbox = std::find_if(all.rbegin(), all.rend(), expects_any);
    if (inbox == all.rend()) {
      std::this_thread::sleep_until(until);
      return false;
    }
    if (std::any_of(std::next(inbox), all.rend(), expects_any))
      until = std::min(until, After(kTurnOfAnInbox));
    return Take(**inbox, until);
  }

  void TakeArrived() {
    for (const std::unique_ptr<Inbox>& inbox : inboxes_.all()) {
      while (unfinished_ > 0 && inbox->expects_any() && Take(*inbox, Clock::now())) {
      }
    }
  }

  bool Take(Inbox& inbox, Deadline until) {
    std::optional<Arrival> arrival = inbox.Next(until);
    if (!arrival) return false;
    State& state = states_[arrival->call];
    if (state.stage == Stage::kFinished) return true;
    if (state.stage == Stage::kOnGeneral) --state.unanswered;
    const absl::Status& status = arrival->reply.status();
    // An older shard's shortcut carries fewer methods.
    const bool had_no_effect = arrival->wants_resend ||
                               (state.stage == Stage::kOnShortcut && absl::IsUnimplemented(status));
    if (had_no_effect || (state.stage == Stage::kOnShortcut && absl::IsUnavailable(status))) {
      calls_[arrival->call].attempts -= had_no_effect ? 1 : 0;
      state.stage = Stage::kOnGeneral;
      state.due = {};
    } else if (!absl::IsUnavailable(status)) {
      Answer(arrival->call, std::move(arrival->reply));
    } else {
      NoteFailedConnection(arrival->call, std::string(arrival->reply.status().message()));
    }
    return true;
  }

  void NoteFailedConnection(size_t index, std::string reason) {
    State& state = states_[index];
    state.failure = std::move(reason);
    state.failed_at = Clock::now();
    const bool is_first = !state.retry;
    if (is_first) state.retry.emplace(kAfterAFailedConnection, kLongestWait);
    state.due = state.retry->ScheduleNext();
    if (options_.repeat == Repeat::kNever ||
        (options_.repeat == Repeat::kOnceIfBroken && !is_first))
      GiveUp(index);
  }

  void Answer(size_t index, absl::StatusOr<Message> reply) {
    Call& call = calls_[index];
    call.refused = call.attempts == 1 && IsRefusal(reply.status());
    Finish(index, reply.ok() ? std::move(reply) : ErrorFromShard(method_, call, reply.status()));
    if (call.reply.ok() && options_.on_reply) options_.on_reply(index);
    if (options_.ends_all && options_.ends_all(call))
      call_off_at_ = std::min(call_off_at_, After(options_.grace));
  }

  // A shard that a restore has left out may never answer, and the others have said why.
  void GiveUpOnFencedOff() {
    const auto is_aborted = [](const Call& call) { return absl::IsAborted(call.reply.status()); };
    if (std::none_of(calls_.begin(), calls_.end(), is_aborted)) return;
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (states_[i].stage == Stage::kOnGeneral) GiveUp(i);
    }
  }

  // Ends a call that has no answer.
  void GiveUp(size_t index) {
    Call& call = calls_[index];
    const State& state = states_[index];
    if (state.unanswered > 0 && !IsCalledOff()) state.channel->NoteSilence();
    if (InterruptScope::Interrupted()) {
      call.refused = call.attempts == 0;
      Finish(index, absl::CancelledError("interrupted while calling " + ShardName(call)));
    } else if (IsCalledOff()) {
      call.refused = call.attempts == 0;
      call.called_off = true;
      Finish(index,
             absl::FailedPreconditionError("the call to " + ShardName(call) + " was called off"));
    } else if (HasJustFailed(state)) {
      Finish(index,
             absl::UnavailableError(ShardName(call) + " cannot be reached: " + state.failure));
    } else {
      Finish(index, absl::DeadlineExceededError(ShardName(call) + " did not answer in time"));
    }
  }

  // A recent failure counts even if the timeout caught the next attempt in flight.
  static bool HasJustFailed(const State& state) {
    return !state.failure.empty() &&
           absl::FromChrono(Clock::now() - state.failed_at) < 2 * kAfterAFailedConnection.longest;
  }

  void Finish(size_t index, absl::StatusOr<Message> reply) {
    calls_[index].reply = std::move(reply);
    states_[index].stage = Stage::kFinished;
    --unfinished_;
  }

  const char* const method_;
  const std::span<Call> calls_;
  const CallOptions& options_;
  const Deadline deadline_;
  Deadline call_off_at_ = Deadline::max();
  Deadline next_outdated_check_ = {};
  absl::InlinedVector<State, 4> states_;  // One for each call.
  size_t unfinished_;
  Inboxes inboxes_;
};

}  // namespace

void CallAll(const char* method, std::span<Call> calls, const CallOptions& options) {
  WaitLoop(method, calls, options).Run();
}

absl::Status WorstError(std::span<const Call> calls) {
  // That a restore has replaced the cluster says more than that one of its old shards is blank.
  for (const Call& call : calls) {
    if (absl::IsAborted(call.reply.status())) return call.reply.status();
  }
  absl::Status transient;
  for (const Call& call : calls) {
    if (call.called_off) continue;
    if (!call.reply.ok() && !IsTransient(call.reply.status())) return call.reply.status();
    transient.Update(call.reply.status());
  }
  for (const Call& call : calls) transient.Update(call.reply.status());
  return transient;
}

absl::StatusOr<Arrays> DecodeReply(const Call& call, google::protobuf::MessageLite& header) {
  if (!call.reply.ok()) return call.reply.status();
  absl::StatusOr<Arrays> arrays = Decode(*call.reply, header);
  if (arrays.ok()) return arrays;
  return absl::InternalError(absl::StrCat(ShardName(call), " sent a ", arrays.status().message()));
}

}  // namespace embank::wire
