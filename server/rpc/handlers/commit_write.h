// What the handlers of writes share: handing a checked write to the committer, and answering.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/buffer.h"
#include "common/wire/message.h"
#include "common/wire/value_type.h"
#include "server/rpc/handlers/handlers.h"
#include "server/rpc/handlers/request_parts.h"
#include "server/writes/committer.h"

namespace embank {

// The memory that a request's rows lie in. A write holds on to it until it has been applied.
struct RequestMemory {
  std::shared_ptr<const void> message;
  wire::Arrays arrays;               // They own the rows that span two fragments of the message.
  std::vector<Buffer> widened = {};  // The rows that did not come in float32.

  // The next part's rows of values, in float32.
  std::vector<const std::byte*> ReadRows(const RequestPart& part, wire::ValueType value_type);
};

// Parses all but the arrays into `header`.
absl::StatusOr<std::shared_ptr<RequestMemory>> DecodeWrite(const wire::Message& message,
                                                           google::protobuf::MessageLite& header);

using MakeWriteReply = wire::Message (*)(wire::MessageWriter, std::span<const Effect>);

// Commits `write` and sends the reply, now or later. If the write was refused, it returns that
// error instead.
absl::Status CommitWrite(const Services& services, absl::StatusOr<Write> write,
                         MakeWriteReply make_reply, LateReply reply);

}  // namespace embank
