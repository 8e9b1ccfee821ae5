#include "server/rpc/transports/blocking_call.h"

#include <poll.h>

#include <utility>

#include "common/threads/retry.h"

namespace embank {
namespace {

constexpr Pauses kBetweenLooksAtTheSocket = {absl::Milliseconds(20), absl::Milliseconds(100)};

bool HasHungUp(int socket) {
  pollfd watched{socket, POLLRDHUP, 0};
  return poll(&watched, 1, 0) == 1;
}

}  // namespace

const Reply& BlockingCall::WaitForAnswer() {
  Wait(/*to_read=*/false);
  return answer_;
}

absl::Status BlockingCall::SendReply(const wire::Message& reply) {
  SetAnswer(reply);
  return absl::OkStatus();
}

void BlockingCall::ReadRequest() {
  MutexLock lock(mutex_);
  may_read_ = true;
  changed_.NotifyOne();
}

void BlockingCall::SetAnswer(Reply answer) {
  answer_ = std::move(answer);
  MutexLock lock(mutex_);
  is_answered_ = true;
  changed_.NotifyOne();
}

bool BlockingCall::Wait(bool to_read) {
  Retry looks(kBetweenLooksAtTheSocket, kLongestWait);
  MutexLock lock(mutex_);
  while (!is_answered_ && !(to_read && may_read_)) {
    if (changed_.WaitUntil(mutex_, looks.ScheduleNext()) || is_caller_gone()) continue;
    lock.Unlock();
    if (HasHungUp(socket_) && NoteCallerGone()) SetAnswer(absl::CancelledError());
    lock.Lock();
  }
  return !is_answered_;
}

}  // namespace embank
