#include "server/rpc/handlers/commit_write.h"

#include <utility>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/wire/values.h"

namespace embank {

std::vector<const std::byte*> RequestMemory::ReadRows(const RequestPart& part,
                                                      wire::ValueType value_type) {
  wire::ValueRows values = wire::ReadValues(arrays.values, part.value_rows, part.dim(), value_type);
  if (values.widened) widened.push_back(std::move(values.widened));
  return std::move(values.rows);
}

absl::StatusOr<std::shared_ptr<RequestMemory>> DecodeWrite(const wire::Message& message,
                                                           google::protobuf::MessageLite& header) {
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, header));
  return std::make_shared<RequestMemory>(RequestMemory{message.owner, std::move(arrays)});
}

absl::Status CommitWrite(const Services& services, absl::StatusOr<Write> write,
                         MakeWriteReply make_reply, LateReply reply) {
  EMBANK_RETURN_IF_ERROR(write.status());
  auto answer = [&shard = services.shard, memory = services.reply_memory, make_reply,
                 send = std::move(reply.send)](const absl::StatusOr<std::vector<Effect>>& effects) {
    wire::Message message;
    const absl::Status status = CatchExhaustion("it", [&] {
      if (effects.ok()) message = make_reply(wire::MessageWriter(memory), *effects);
      return effects.status();
    });
    if (const absl::Status device = shard.CheckDevice(); !device.ok()) return send(device);
    // RESOURCE_EXHAUSTED would say that nothing has changed. UNAVAILABLE asks for a repeat, which
    // the marks make safe.
    if (absl::IsResourceExhausted(status) && !IsARefusal(status))
      return send(absl::UnavailableError(status.message()));
    if (!status.ok()) return send(status);
    send(std::move(message));
  };
  services.shard.committer().Commit(*std::move(write), std::move(answer));
  return absl::OkStatus();
}

}  // namespace embank
