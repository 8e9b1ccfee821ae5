#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "common/transport/call.h"
#include "common/wire/message.h"

namespace embank::wire {

// Which of an endpoint's transports a call may take.
enum class Reach { kFastest, kGeneral };

// Writes a request straight into the memory that its transport sends from.
class CallWriter {
 public:
  CallWriter(Endpoint& endpoint, Reach reach, size_t tag = 0)
      : call_{.endpoint = &endpoint,
              .tag = tag,
              .shortcut = reach == Reach::kFastest ? endpoint.OpenShortcut() : nullptr},
        message_(shares_memory()
                     ? std::shared_ptr<Arena>(call_.shortcut, call_.shortcut->shared_memory())
                     : nullptr) {}

  MessageWriter& message() { return message_; }

  // Whether the shard can write rows straight into CallOptions::outputs.
  bool shares_memory() const {
    return call_.shortcut && call_.shortcut->shared_memory() != nullptr;
  }

  // `header` has the request's fields other than its arrays.
  Call Finish(const google::protobuf::MessageLite& header, size_t reply_bytes = 0) && {
    call_.request = std::move(message_).Finish(header);
    call_.reply_bytes = reply_bytes;
    return std::move(call_);
  }

 private:
  Call call_;
  MessageWriter message_;
};

}  // namespace embank::wire
