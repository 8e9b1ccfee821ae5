// One function for each call in proto/, from request bytes to reply bytes.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/wire/message.h"
#include "server/cluster/shard.h"
#include "server/coordinator/coordinator.h"

namespace google::protobuf {
class ServiceDescriptor;
}

namespace embank {

class ServedCheckpoint;

struct Services {
  Shard& shard;
  Coordinator& coordinator;
  ServedCheckpoint* checkpoint = nullptr;          // If the shard serves one.
  std::shared_ptr<wire::Arena> reply_memory = {};  // Where the reply should go, if anywhere.
  std::span<std::byte> outputs = {};  // The client's output file, if it has shared one.
};

using Reply = absl::StatusOr<wire::Message>;

// How a handler answers a call that must wait.
struct LateReply {
  std::function<bool()> has_ended;         // Whether the call has. Ask only until it is answered.
  std::function<void(const Reply&)> send;  // Once, from any thread.
};

// If it succeeds, it sends the reply itself, now or later.
absl::Status BeginUpdateTogether(const Services& services, const wire::Message& message,
                                 LateReply reply);
Reply HandleJoinGroup(const Services& services, const wire::Message& message);

Reply HandleLookup(const Services& services, const wire::Message& message);
Reply HandleUpdate(const Services& services, const wire::Message& message);
Reply HandleAssign(const Services& services, const wire::Message& message);

Reply HandleDelete(const Services& services, const wire::Message& message);
Reply HandleEvict(const Services& services, const wire::Message& message);
Reply HandleScan(const Services& services, const wire::Message& message);

Reply HandleReadRecords(const Services& services, const wire::Message& message);
Reply HandleWriteRecords(const Services& services, const wire::Message& message);

Reply HandleDescribe(const Services& services, const wire::Message& message);
Reply HandleForm(const Services& services, const wire::Message& message);
Reply HandleCreateTable(const Services& services, const wire::Message& message);
Reply HandleDropTable(const Services& services, const wire::Message& message);
Reply HandleReform(const Services& services, const wire::Message& message);
Reply HandleCommit(const Services& services, const wire::Message& message);
Reply HandleClaim(const Services& services, const wire::Message& message);
Reply HandleSync(const Services& services, const wire::Message& message);
Reply HandleRebalance(const Services& services, const wire::Message& message);
Reply HandleShip(const Services& services, const wire::Message& message);
Reply HandleActivate(const Services& services, const wire::Message& message);

Reply HandleHealthCheck(const Services& services, const wire::Message& message);
Reply HandleHealthWatch(const Services& services, const wire::Message& message);
Reply HandleReflection(const Services& services, const wire::Message& message);

std::vector<const google::protobuf::ServiceDescriptor*> ServedServices();

}  // namespace embank
