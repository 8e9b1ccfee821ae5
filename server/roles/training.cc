#include "server/roles/training.h"

#include "common/base/status_macros.h"

namespace embank {

Outcome Training::Form(const std::vector<Member>& members, uint32_t partitions, Deadline deadline) {
  return coordinator_.Form(members, partitions, deadline);
}

absl::StatusOr<Outcome> Training::Sync(const Catalog& catalog, Deadline deadline) {
  EMBANK_RETURN_IF_ERROR(shard_.Adopt(catalog));
  if (coordinator_.IsInCharge()) coordinator_.Wake();  // It has been handed the job.
  return shard_.WaitForWork(deadline);
}

void Training::Resume() {
  if (shard_.holdings()) coordinator_.Wake();
}

}  // namespace embank
