// What is behind the public IdPlan.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <embank/id_plan.h>

#include "client/batch/distinct_ids.h"
#include "common/threads/mutex.h"

namespace embank::internal {

// Holds the plan that was last made with one handle. Thread-safe.
class PlanSlot {
 public:
  static PlanSlot& Of(const IdPlan& handle) { return *handle.slot_; }

  // The plan for `ids` if it follows from the one held, and otherwise null. With `destinations`, it
  // must also have been shared out among those.
  std::shared_ptr<const DistinctIds> Find(std::span<const int64_t> ids,
                                          std::optional<Destinations> destinations = {});
  std::shared_ptr<const DistinctIds> Held() const;
  void Hold(std::shared_ptr<const DistinctIds> plan);

  // Whether the latest lookup with this handle had its bags pooled on the shards.
  bool pooled() const { return pooled_; }
  void set_pooled(bool pooled) { pooled_ = pooled; }

  int64_t reuses() const { return reuses_; }

 private:
  mutable Mutex mutex_;
  std::shared_ptr<const DistinctIds> held_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int64_t> reuses_ = 0;
  std::atomic<bool> pooled_ = false;
};

// The handles in which a call looks for its plan, in this order, and in which it leaves a new one.
struct PlanHandles {
  const std::optional<IdPlan>& given;
  const IdPlan& tables_default;
};

std::shared_ptr<const DistinctIds> FindOrMakePlan(std::span<const int64_t> ids,
                                                  Destinations destinations, PlanHandles handles);

// The distinct IDs, taken from `plan` if it has them. It leaves the handle as it is.
std::shared_ptr<const DistinctIds> Deduplicate(std::span<const int64_t> ids,
                                               const std::optional<IdPlan>& plan);

}  // namespace embank::internal
