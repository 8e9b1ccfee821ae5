#include "client/control_call.h"

#include <algorithm>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/deadline.h"
#include "common/wire/call.h"
#include "common/wire/convert.h"

namespace embank::internal {

uint32_t ControlWaitMs(absl::Duration timeout) { return wire::ToWaitMs(timeout / 16); }

Outcome RunControlCall(wire::Endpoint& endpoint, const char* method, const wire::Message& request,
                       absl::Duration timeout) {
  Deadline deadline = After(timeout);
  Outcome last;
  bool heard = false;
  do {
    const Deadline next_call = After(absl::Milliseconds(20));
    wire::Call call{&endpoint, request};
    wire::CallAll(method, {&call, 1}, {.timeout = Until(deadline)});
    v1::ControlReply reply;
    const absl::Status status = wire::DecodeReply(call, reply).status();
    // The last call is cut short by the deadline; what the one before it found is the real cause.
    if (absl::IsDeadlineExceeded(status) && !last.status.ok()) return last;
    if (!status.ok()) return call.refused ? Outcome::Done(status) : Outcome::Waiting(status);

    Outcome outcome = wire::FromProto(reply.outcome());
    if (outcome.done) return outcome;
    if (std::exchange(heard, true) && outcome.progress > last.progress) deadline = After(timeout);
    last = outcome;
    std::this_thread::sleep_until(std::min(next_call, deadline));
  } while (Clock::now() < deadline);
  last.status.Update(absl::DeadlineExceededError(
      absl::StrCat("shard ", endpoint.address(), " reported no progress in time")));
  return last;
}

}  // namespace embank::internal
