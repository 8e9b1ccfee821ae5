// What a way of reaching shards must provide. CallAll does the waiting and the retrying for all of
// them, and common/net has the real ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "common/threads/deadline.h"
#include "common/transport/shared_outputs.h"
#include "common/wire/arena.h"
#include "common/wire/message.h"

namespace embank::wire {

// One sending of a call's request.
struct Attempt {
  size_t call;  // Comes back in the Arrival.
  const char* method;
  const Message& request;
  size_t reply_bytes;         // Roughly.
  const OutputFile* outputs;  // May be null.
  Deadline deadline;
  bool follows_silence;  // An earlier attempt on this channel is still unanswered.
};

// How an attempt ended. UNAVAILABLE, with the reason, means that another attempt may do better.
struct Arrival {
  size_t call;
  absl::StatusOr<Message> reply;
  bool wants_resend = false;  // It was never sent, and its channel has another way for it now.
};

// Where the attempts that one thread has sent over one kind of transport arrive. Destroying it
// abandons those that are unanswered.
class Inbox {
 public:
  virtual ~Inbox() = default;
  virtual bool expects_any() const = 0;

  // Nothing if none has arrived by then. It may also return nothing early.
  virtual std::optional<Arrival> Next(Deadline until) = 0;
};

// The inboxes of one CallAll, in the order in which they were first needed.
class Inboxes {
 public:
  template <typename Kind>
  Kind& Of() {
    for (const std::unique_ptr<Inbox>& inbox : all_) {
      if (auto* const found = dynamic_cast<Kind*>(inbox.get())) return *found;
    }
    return static_cast<Kind&>(*all_.emplace_back(std::make_unique<Kind>()));
  }

  const std::vector<std::unique_ptr<Inbox>>& all() const { return all_; }

 private:
  std::vector<std::unique_ptr<Inbox>> all_;
};

// Carries the attempts of one call.
class Channel {
 public:
  virtual ~Channel() = default;

  // The memory that the request must be written into, if the channel shares memory with the shard.
  // The shard can then also write rows straight into an OutputFile.
  virtual Arena* shared_memory() { return nullptr; }

  // False if nothing was sent. Otherwise the attempt will arrive in one of `inboxes`, or never.
  virtual bool Send(const Attempt& attempt, Inboxes& inboxes) = 0;

  // Says that the caller has waited in vain for an answer.
  virtual void NoteSilence() {}
};

// One way to one shard. Thread-safe.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual const char* name() const = 0;

  // A channel for one call. Only a shortcut may give null, when it cannot reach the shard now.
  virtual std::shared_ptr<Channel> Open() = 0;
};

// Makes the transports to shards. Neither connects before it is used. Thread-safe.
class Network {
 public:
  virtual ~Network() = default;

  // The general transport, which carries any call to whichever shard is at the address.
  virtual std::shared_ptr<Transport> Dial(const std::string& address) const = 0;

  // A faster one, for calls on rows to one known shard, or null. A call tries it once, and then
  // falls back on the general transport.
  virtual std::shared_ptr<Transport> DialShortcut(const std::string& address,
                                                  uint64_t instance) const = 0;
};

using SharedNetwork = std::shared_ptr<const Network>;

}  // namespace embank::wire
