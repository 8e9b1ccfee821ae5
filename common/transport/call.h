// Everything that embank sends to a shard goes through CallAll, which has the one wait loop.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/transport/endpoint.h"
#include "common/wire/message.h"

namespace embank::wire {

struct Call {
  Endpoint* endpoint = nullptr;
  Message request = {};
  size_t reply_bytes = 0;  // Roughly. A larger exchange is given longer before it is repeated.
  size_t tag = 0;          // For the caller's use.
  std::shared_ptr<Channel> shortcut = {};  // Set by a CallWriter, which wrote `request` for it.

  // Set by CallAll. An error names the shard.
  absl::StatusOr<Message> reply = absl::UnknownError("not called");
  int attempts = 0;
  bool refused = false;     // It had no effect: it was not sent, or its only attempt got a no.
  bool called_off = false;  // It was ended by is_outdated or ends_all.
};

// With kOnceIfBroken, a call is made again only if its connection fails, and only once.
enum class Repeat { kUntilTimeout, kOnceIfBroken, kNever };

struct CallOptions {
  absl::Duration timeout = {};
  Repeat repeat = Repeat::kUntilTimeout;
  // Runs with each call's index, in order, just before that call is first sent. So one request can
  // be written while the shards work on those before it. It may replace the call, but for its
  // endpoint and its tag.
  std::function<void(size_t)> write_request = {};
  // Runs on the calling thread with each call's index, as soon as that call has succeeded.
  std::function<void(size_t)> on_reply = {};
  const OutputFile* outputs = nullptr;  // For the shards that share memory with the caller.
  // Asked now and then while a shard cannot be reached or does not answer. A yes ends the
  // unfinished calls with FAILED_PRECONDITION.
  std::function<bool()> is_outdated = {};
  // Asked as each call is answered. A yes ends the others in that way too, after `grace`.
  std::function<bool(const Call&)> ends_all = {};
  absl::Duration grace = {};
  // For so long it looks for answers between turns of other threads, and only then sleeps. Waking
  // an idle core can take as long as a small call does.
  absl::Duration stay_awake = {};
};

// Makes all the calls at once, and returns when each has a reply or an error.
//
// A call that has a shortcut tries that first, and takes the general transport if it breaks.
//
// There, a call whose connection fails is made again. One that stays unanswered is also made again,
// on a new connection, while the earlier attempts go on; the first answer counts. So `method` must
// be safe to repeat. At the timeout, the error is UNAVAILABLE if the shard could not be reached and
// DEADLINE_EXCEEDED if it did not answer. An InterruptScope ends the calls with CANCELLED.
void CallAll(const char* method, std::span<Call> calls, const CallOptions& options);

// OK if every call succeeded. Otherwise a lasting error, if there is one, before a transient one.
absl::Status WorstError(std::span<const Call> calls);

// Decodes a finished call's reply.
absl::StatusOr<Arrays> DecodeReply(const Call& call, google::protobuf::MessageLite& header);

}  // namespace embank::wire
