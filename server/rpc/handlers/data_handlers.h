// The handlers of the calls that read or write rows. Writes take a LateReply, because the committer
// may apply them later.
#pragma once

#include <absl/status/status.h>

#include "common/wire/message.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {

absl::Status HandleUpdateTogether(const Services& services, const wire::Message& message,
                                  LateReply reply);
Reply HandleJoinGroup(const Services& services, const wire::Message& message);

Reply HandleLookup(const Services& services, const wire::Message& message);
absl::Status HandleUpdate(const Services& services, const wire::Message& message, LateReply reply);
absl::Status HandleAssign(const Services& services, const wire::Message& message, LateReply reply);

absl::Status HandleDelete(const Services& services, const wire::Message& message, LateReply reply);
absl::Status HandleEvict(const Services& services, const wire::Message& message, LateReply reply);
Reply HandleScan(const Services& services, const wire::Message& message);

absl::Status HandleNearest(const Services& services, const wire::Message& message, LateReply reply);
absl::Status HandleStats(const Services& services, const wire::Message& message, LateReply reply);
Reply HandleReadRecords(const Services& services, const wire::Message& message);
absl::Status HandleWriteRecords(const Services& services, const wire::Message& message,
                                LateReply reply);
Reply HandleMakeRoom(const Services& services, const wire::Message& message);

Reply HandleCut(const Services& services, const wire::Message& message);
Reply HandleKeepCut(const Services& services, const wire::Message& message);

}  // namespace embank
