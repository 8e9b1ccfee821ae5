// The client's side of common/net/shm_protocol.h.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "common/net/security.h"
#include "common/net/shm_protocol.h"
#include "common/threads/deadline.h"
#include "common/transport/shared_outputs.h"
#include "common/wire/arena.h"

namespace embank::wire {

// Carries one call at a time. Write the request into it, as an arena.
class LocalChannel : public Arena {
 public:
  LocalChannel(Descriptor socket, Pages buffer);
  ~LocalChannel();

  LocalChannel(const LocalChannel&) = delete;
  LocalChannel& operator=(const LocalChannel&) = delete;

  // False if nothing was sent. `outputs` may be null.
  bool Send(const char* method, const Message& request, const OutputFile* outputs);

  // Readable once Receive has something to say.
  int socket() const { return socket_.get(); }

  // The shard's answer, which lies in the buffer. Nothing if the channel broke.
  std::optional<absl::StatusOr<Message>> Receive();

 private:
  friend class LocalChannels;
  // A shard may still use the buffer of a call that it has not answered.
  enum class State { kIdle, kWaiting, kBroken };

  const Descriptor socket_;
  const Pages buffer_;
  State state_ = State::kIdle;
  uint64_t outputs_sent_ = 0;  // The ID of the output file that the shard has.
};

// The channels to one shard: as many as there have been concurrent calls. Thread-safe.
class LocalChannels : public std::enable_shared_from_this<LocalChannels> {
 public:
  LocalChannels(std::string socket_name, SharedSecurity security)
      : socket_name_(std::move(socket_name)), security_(std::move(security)) {}

  // Sole use of an empty channel, until the last copy of the pointer goes. Null if the shard cannot
  // be reached this way.
  std::shared_ptr<LocalChannel> Lease();

 private:
  std::unique_ptr<LocalChannel> Take();
  void Return(std::unique_ptr<LocalChannel> channel);

  const std::string socket_name_;
  const SharedSecurity security_;
  std::mutex mutex_;  // Guards all below.
  std::vector<std::unique_ptr<LocalChannel>> idle_;
  Deadline next_try_ = {};
};

}  // namespace embank::wire
