#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/statusor.h>

#include "server/cluster/shard.h"
#include "server/coordinator/coordinator.h"
#include "server/roles/role.h"

namespace embank {

// The usual role: the shard follows its coordinator's catalog, and may be the coordinator itself.
class Training final : public Role {
 public:
  Training(Shard& shard, Coordinator& coordinator) : shard_(shard), coordinator_(coordinator) {}

  Outcome Form(const std::vector<Member>& members, uint32_t partitions, Deadline deadline) override;
  absl::StatusOr<Outcome> Sync(const Catalog& catalog, Deadline deadline) override;
  void Resume() override;
  absl::Status CheckHasRecords() const override { return absl::OkStatus(); }

 private:
  Shard& shard_;
  Coordinator& coordinator_;
};

}  // namespace embank
