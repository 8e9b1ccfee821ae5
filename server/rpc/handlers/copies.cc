// The calls among the shards of a cluster with two copies.
#include "common/base/status_macros.h"
#include "embank/v1/shard.pb.h"
#include "server/replication/follower.h"
#include "server/replication/replicator.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {
namespace {

template <typename Request>
absl::Status CheckIsReplicated(const Services& services, const wire::Message& message) {
  if (services.replicator != nullptr) return absl::OkStatus();
  Request request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  return absl::FailedPreconditionError("it was not started with --replicas 2");
}

}  // namespace

Reply HandleBeat(const Services& services, const wire::Message& message) {
  EMBANK_RETURN_IF_ERROR(CheckIsReplicated<v1::BeatMessage>(services, message));
  return services.replicator->AnswerBeat(message);
}

Reply HandleReplicate(const Services& services, const wire::Message& message) {
  EMBANK_RETURN_IF_ERROR(CheckIsReplicated<v1::Entry>(services, message));
  return AcceptEntry(services.replicator->node(), message, services.reply_memory);
}

}  // namespace embank
