#pragma once

#include <functional>

#include <absl/time/time.h>

#include "client/routing/router.h"
#include "common/model/outcome.h"
#include "common/transport/endpoint.h"
#include "common/wire/message.h"

namespace embank::internal {

// The `wait_ms` for a control request: short enough to hear what is wrong well within `timeout`.
uint32_t ControlWaitMs(absl::Duration timeout);

// Repeats a control request until it is done, or has made no progress for `timeout`. In that case
// the outcome is not done, and its status says what held it up.
Outcome RunControlCall(wire::Endpoint& endpoint, const char* method, const wire::Message& request,
                       absl::Duration timeout);

// The same, on whichever shard is the coordinator. `observe` sees each outcome.
Outcome RunOnCoordinator(Router& router, const char* method, const wire::Message& request,
                         const std::function<void(const Outcome&)>& observe = {});

}  // namespace embank::internal
