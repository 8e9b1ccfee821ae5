#pragma once

#include <absl/status/statusor.h>

#include "common/threads/mutex.h"
#include "common/wire/message.h"
#include "server/rpc/dispatcher.h"

namespace embank {

// A call on a connection that has a thread of its own, which waits for the dispatcher's turns:
//
//   call.Begin(header);
//   if (call.WaitToRead()) call.Dispatch(request);
//   ...send call.WaitForAnswer()...
//   call.End();
//
// While it waits, it watches the socket for the caller's going away.
class BlockingCall : public IncomingCall {
 public:
  BlockingCall(Dispatcher& dispatcher, const TransportTraits& transport, int socket)
      : IncomingCall(dispatcher, transport), socket_(socket) {}

  // False if the call has been answered instead.
  bool WaitToRead() { return Wait(/*to_read=*/true); }
  const Reply& WaitForAnswer();

 protected:
  int socket() const { return socket_; }
  absl::Status SendReply(const wire::Message& reply) override;

 private:
  void ReadRequest() override;
  void SendError(const absl::Status& error) override { SetAnswer(error); }

  void SetAnswer(Reply answer);
  bool Wait(bool to_read);

  const int socket_;
  Reply answer_;  // Written before is_answered_ is set, and read after.

  Mutex mutex_;
  bool may_read_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_answered_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar changed_;
};

}  // namespace embank
