#pragma once

#include <absl/functional/function_ref.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {

// Runs the part of a handler that changes rows. RESOURCE_EXHAUSTED would say that nothing had
// changed, so running out of memory here asks for a repeat, which the marks make safe.
inline Reply Apply(const Services& services, absl::FunctionRef<wire::Message()> change) {
  wire::Message reply;
  const absl::Status status = CatchExhaustion("it", [&] {
    reply = change();
    return absl::OkStatus();
  });
  EMBANK_RETURN_IF_ERROR(services.shard.CheckDevice());
  if (!status.ok()) return absl::UnavailableError(status.message());
  return reply;
}

}  // namespace embank
