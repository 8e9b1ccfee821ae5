// The way of every call through a shard, whichever transport brought it: the guard, admission, the
// handler on its executor, and the metrics. A transport only reads requests and sends replies.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include "common/threads/mutex.h"
#include "common/threads/work_queue.h"
#include "common/wire/message.h"
#include "server/monitoring/metrics.h"
#include "server/net/rare_warning.h"
#include "server/rpc/admission.h"
#include "server/rpc/guard.h"
#include "server/rpc/handlers/handlers.h"
#include "server/rpc/methods.h"

namespace embank {

// What a transport declares about itself. Each is a constant.
struct TransportTraits {
  const char* label;  // In metrics.
  const char* name;   // In messages.
  // Whether reading a request takes the shard's memory, so that a large one must be admitted first.
  bool needs_admission;
  // If not, it carries only single requests that may run on the thread that read them.
  bool carries_every_method;
  // Whether a few threads read all its calls, so that nothing may sleep or work for long on one.
  bool shares_threads = false;
};

// What the calls of all transports share. It must outlive them. Thread-safe.
class Dispatcher {
 public:
  Dispatcher(Services services, Guard guard, Metrics& metrics, int64_t memory_for_calls);

  const Guard& guard() const { return guard_; }

 private:
  friend class IncomingCall;

  bool IsProven(const std::string& connection);
  void Prove(std::string connection);

  const Services services_;
  const Guard guard_;
  Metrics& metrics_;
  Admission admission_;
  RareWarning refused_;
  RareWarning shed_;

  Mutex mutex_;
  // The connections that have finished a call which had to be admitted.
  absl::flat_hash_set<std::string> proven_ ABSL_GUARDED_BY(mutex_);

  WorkQueue rows_{2 * UsableCores() + 2};
  WorkQueue slowed_{64};  // Writes sleep there, while a move slows them.
  WorkQueue slow_{4};
  WorkQueue queries_{UsableCores() + 2};
  WorkQueue coordinator_{32};
  WorkQueue from_coordinator_{4};
};

// One call, which a transport derives from. The two take turns:
//
//   the transport       the dispatcher
//   Begin(header)       ReadRequest(), once the call is allowed and there is memory for it
//   Dispatch(request)   SendReply(reply), when the handler has answered
//   End()
//
// SendError may take the place of either. Each of the dispatcher's turns may come before the
// transport's own call has returned, or later and from another thread. After SendReply or SendError
// the dispatcher no longer touches the call, so the transport may end and destroy it at once.
class IncomingCall : private Admission::Call {
 public:
  struct Header {
    absl::string_view path;
    Rights rights;
    std::optional<int64_t> bytes = {};  // Of the request and the reply, if the caller has said.
  };

  struct Request {
    wire::Message message;  // If it has no owner, its bytes must last until the reply.
    std::shared_ptr<wire::Arena> reply_memory = {};  // These two are as in Services.
    std::span<std::byte> outputs = {};
  };

  IncomingCall(Dispatcher& dispatcher, const TransportTraits& transport)
      : dispatcher_(dispatcher), transport_(transport) {}

  void Begin(const Header& header);

  // Takes the request, or the reason why it could not be read.
  void Dispatch(absl::StatusOr<Request> request);

  // Says that the caller no longer waits. It may come at any time before End, from any thread. True
  // if the call was waiting for memory, in which case the dispatcher takes no further turn.
  bool NoteCallerGone();

  void NoteReplyLost();

  // Frees the call's share of memory, and counts it.
  void End();

 protected:
  const Method& method() const { return *method_; }  // Once Begin has allowed the call.
  bool is_caller_gone() const { return is_caller_gone_; }

  // A watch runs its handler again and again, and passes on only the answers that are news.
  void RunHandler(Request request);
  virtual void Answer(const Reply& reply);

 private:
  // With admission, this runs under its lock, and must leave Dispatch to another thread.
  virtual void ReadRequest() = 0;
  // An error says that the reply cannot be sent, and is sent in its place.
  virtual absl::Status SendReply(const wire::Message& reply) = 0;
  virtual void SendError(const absl::Status& error) = 0;

  // Names the caller's connection. Without a name, a refusal is not logged.
  virtual std::string Connection() const { return ""; }

  // These two are for a transport that needs admission, and run under its lock.
  virtual void MarkBusy() {}  // The error that follows asks the caller to try again.
  virtual void CutOff() {}    // The call is slow, and should be brought to its end.

  void Admit() final { ReadRequest(); }
  void Shed() final;
  void Evict() final;

  absl::Status Allow(const Header& header);
  void AskForMemory(std::optional<int64_t> declared_bytes);
  // Null if the handler is to run on this thread.
  WorkQueue* ChooseQueue(bool is_slowed) const;
  void ReleaseMemory();
  void Fail(const absl::Status& error);

  Dispatcher& dispatcher_;
  const TransportTraits& transport_;
  const Method* method_ = nullptr;
  EndedCall record_;
  bool is_small_ = false;            // Its caller has said so.
  std::string unproven_connection_;  // This call proves it, by succeeding.

  std::atomic<bool> asked_for_memory_ = false;
  std::atomic<bool> waits_for_group_ = false;
  std::atomic<bool> is_caller_gone_ = false;
};

}  // namespace embank
