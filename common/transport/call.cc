#include "common/transport/call.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>

#include "common/base/text.h"
#include "common/model/outcome.h"
#include "common/transport/transports.h"

namespace embank::wire {
namespace {

std::string ShardName(const Call& call) { return "shard " + call.endpoint->address(); }

// The errors that a shard gives before it changes anything.
bool IsRefusal(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsOutOfRange(status) ||
         absl::IsNotFound(status) || absl::IsFailedPrecondition(status) ||
         absl::IsDataLoss(status) || absl::IsResourceExhausted(status) || absl::IsAborted(status) ||
         absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status);
}

}  // namespace

void Round::Answer(size_t index, absl::StatusOr<Message> reply) {
  Call& call = calls[index];
  call.refused = call.attempts == 1 && IsRefusal(reply.status());
  call.reply = reply.ok() ? std::move(reply) : About(ShardName(call), reply.status());
  if (call.reply.ok() && options.on_reply) options.on_reply(index);
  if (options.ends_all && options.ends_all(call))
    call_off_at = std::min(call_off_at, After(options.grace));
}

void Round::Doubt() {
  if (!options.is_outdated || Clock::now() < next_doubt || IsOver()) return;
  if (options.is_outdated()) call_off_at = Clock::now();
  next_doubt = After(absl::Milliseconds(200));
}

bool Round::IsOver() const {
  return IsCalledOff() || Clock::now() >= deadline || InterruptScope::Interrupted();
}

void Round::GiveUp(size_t index, const std::string& connection_failure) const {
  Call& call = calls[index];
  if (InterruptScope::Interrupted()) {
    call.reply = absl::CancelledError("interrupted while calling " + ShardName(call));
    call.refused = call.attempts == 0;
  } else if (IsCalledOff()) {
    call.reply =
        absl::FailedPreconditionError("the call to " + ShardName(call) + " was called off");
    call.called_off = true;
    call.refused = call.attempts == 0;
  } else if (!connection_failure.empty()) {
    call.reply = absl::UnavailableError(
        absl::StrCat(ShardName(call), " cannot be reached: ", connection_failure));
  } else {
    call.reply = absl::DeadlineExceededError(ShardName(call) + " did not answer in time");
  }
}

void CallAll(const char* method, std::span<Call> calls, const CallOptions& options) {
  Round round{method, calls, options, After(options.timeout)};
  std::vector<size_t> sent;
  std::vector<size_t> remote;
  sent.reserve(calls.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    Call& call = calls[i];
    if (call.channel && !InterruptScope::Interrupted() &&
        call.channel->Send(method, call.request, options.outputs)) {
      ++call.attempts;
      sent.push_back(i);
    } else {
      remote.push_back(i);
    }
  }
  std::vector<size_t> again;
  // A shard that a restore has left out may never answer, and the others say why.
  const auto is_fenced_off = [&] {
    AwaitChannels(round, Clock::now(), sent, again);
    return std::any_of(calls.begin(), calls.end(),
                       [](const Call& call) { return absl::IsAborted(call.reply.status()); });
  };
  CallOverGrpc(round, remote, is_fenced_off);
  AwaitChannels(round, round.deadline, sent, again);
  for (size_t index : std::exchange(sent, {})) round.GiveUp(index);
  CallOverGrpc(round, again, is_fenced_off);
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
