// One function for each call in proto/embank/v1/shard.proto, from request bytes to reply bytes.
#pragma once

#include <absl/status/statusor.h>

#include "common/wire/message.h"
#include "server/cluster/coordinator.h"
#include "server/cluster/shard.h"

namespace embank {

struct Services {
  Shard& shard;
  Coordinator& coordinator;
};

using Reply = absl::StatusOr<wire::Message>;

Reply HandleLookup(Services services, const wire::Message& message);
Reply HandleUpdate(Services services, const wire::Message& message);
Reply HandleAssign(Services services, const wire::Message& message);

Reply HandleDescribe(Services services, const wire::Message& message);
Reply HandleForm(Services services, const wire::Message& message);
Reply HandleCreateTable(Services services, const wire::Message& message);
Reply HandleDropTable(Services services, const wire::Message& message);
Reply HandleClaim(Services services, const wire::Message& message);
Reply HandleSync(Services services, const wire::Message& message);

}  // namespace embank
