// The calls among the shards of a cluster with two copies.
#include "common/base/status_macros.h"
#include "server/replication/follower.h"
#include "server/replication/replicator.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {
namespace {

absl::Status CheckIsReplicated(const Services& services) {
  if (services.replicator != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError("it was not started with --replicas 2");
}

}  // namespace

Reply HandleBeat(const Services& services, const wire::Message& message) {
  EMBANK_RETURN_IF_ERROR(CheckIsReplicated(services));
  return services.replicator->AnswerBeat(message);
}

Reply HandleReplicate(const Services& services, const wire::Message& message) {
  EMBANK_RETURN_IF_ERROR(CheckIsReplicated(services));
  return AcceptEntry(services.replicator->node(), message, services.reply_memory);
}

}  // namespace embank
