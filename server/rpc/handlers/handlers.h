// A handler answers one call in proto/, from request bytes to reply bytes. It either returns its
// reply, or takes a LateReply. Those on rows are declared in data_handlers.h, and the rest here.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/wire/message.h"
#include "server/cluster/shard.h"
#include "server/coordinator/control.h"
#include "server/roles/role.h"

namespace google::protobuf {
class ServiceDescriptor;
}

namespace embank {

class Replicator;

struct Services {
  Shard& shard;
  Control& coordinator;
  Role& role;
  Replicator* replicator = nullptr;                // With two copies.
  std::shared_ptr<wire::Arena> reply_memory = {};  // Where the reply should go, if anywhere.
  std::span<std::byte> outputs = {};  // The client's output file, if it has shared one.
};

using Reply = absl::StatusOr<wire::Message>;

// How a handler answers if it may have to wait. By returning OK it promises to call `send`, now or
// later; otherwise it must not have. Its other arguments last only until it returns, so it copies
// what it needs of them.
struct LateReply {
  std::function<bool()> has_ended;         // Whether the call has. Ask only until it is answered.
  std::function<void(const Reply&)> send;  // Once, from any thread.
  const void* key = nullptr;               // Tells the call from all others, until it is answered.
};

Reply HandleDescribe(const Services& services, const wire::Message& message);
Reply HandleForm(const Services& services, const wire::Message& message);
Reply HandleCreateTable(const Services& services, const wire::Message& message);
Reply HandleDropTable(const Services& services, const wire::Message& message);
Reply HandleStage(const Services& services, const wire::Message& message);
Reply HandleReform(const Services& services, const wire::Message& message);
Reply HandleCommit(const Services& services, const wire::Message& message);
Reply HandleClaim(const Services& services, const wire::Message& message);
Reply HandleSync(const Services& services, const wire::Message& message);
Reply HandleRebalance(const Services& services, const wire::Message& message);
Reply HandleShip(const Services& services, const wire::Message& message);
Reply HandleActivate(const Services& services, const wire::Message& message);
Reply HandleBeat(const Services& services, const wire::Message& message);
Reply HandleReplicate(const Services& services, const wire::Message& message);

Reply HandleHealthCheck(const Services& services, const wire::Message& message);
Reply HandleHealthWatch(const Services& services, const wire::Message& message);
Reply HandleReflection(const Services& services, const wire::Message& message);

std::vector<const google::protobuf::ServiceDescriptor*> ServedServices();

}  // namespace embank
