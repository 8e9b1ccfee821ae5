#pragma once

#include <cstdint>
#include <memory>

namespace embank {

namespace internal {
class PlanSlot;
}  // namespace internal

// A handle that carries a lookup's plan to its update. The plan is what the client works out from a
// batch of IDs: which of them are distinct, and which shard holds each.
//
//   const embank::Table batch = words.WithPlan(embank::IdPlan());
//   s = batch.Lookup(ids, rows);
//   ... other lookups in `words` ...
//   s = batch.Update(ids, gradients);
//
// A call reuses the plan if it has the same IDs, or each of them once in their order of first
// appearance. Otherwise it makes a new plan and leaves that in the handle. So a handle saves time
// and never changes a result. Calls without a handle share one for each table, which is enough when
// each update directly follows its lookup.
//
// Copies share the plan. Safe across threads.
class IdPlan {
 public:
  IdPlan();
  // There are no moves, so that a handle is never empty.
  IdPlan(const IdPlan&) = default;
  IdPlan& operator=(const IdPlan&) = default;

  // How many times a call has found its plan here.
  int64_t reuses() const;

 private:
  friend class internal::PlanSlot;
  std::shared_ptr<internal::PlanSlot> slot_;
};

}  // namespace embank
