// The handlers of the calls that read or write rows.
#pragma once

#include <absl/status/status.h>

#include "common/wire/message.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {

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

}  // namespace embank
