#include "client/batch/plan_slot.h"

#include <algorithm>
#include <utility>

#include "client/batch/limits.h"

namespace embank {

IdPlan::IdPlan() : slot_(std::make_shared<internal::PlanSlot>()) {}

int64_t IdPlan::reuses() const { return slot_->reuses(); }

namespace internal {

std::shared_ptr<const DistinctIds> PlanSlot::Held() const {
  MutexLock lock(mutex_);
  return held_;
}

void PlanSlot::Hold(std::shared_ptr<const DistinctIds> plan) {
  MutexLock lock(mutex_);
  held_.swap(plan);
}

std::shared_ptr<const DistinctIds> PlanSlot::Find(std::span<const int64_t> ids,
                                                  std::optional<Destinations> destinations) {
  std::shared_ptr<const DistinctIds> held = Held();
  if (!held || (destinations && !held->HasSharesFor(*destinations))) return nullptr;
  if (!held->IsOf(ids)) {
    if (!std::ranges::equal(ids, held->deduped.ids)) return nullptr;
    held = std::make_shared<DistinctIds>(EachOnce(*held));
  }
  ++reuses_;
  return held;
}

std::shared_ptr<const DistinctIds> FindOrMakePlan(std::span<const int64_t> ids,
                                                  Destinations destinations, PlanHandles handles) {
  PlanSlot* const given = handles.given ? &PlanSlot::Of(*handles.given) : nullptr;
  PlanSlot& tables_default = PlanSlot::Of(handles.tables_default);
  if (given != nullptr) {
    if (auto found = given->Find(ids, destinations)) return found;
  }
  if (auto found = tables_default.Find(ids, destinations)) {
    if (given != nullptr) given->Hold(found);
    return found;
  }
  const auto unshared = given != nullptr ? given->Find(ids) : nullptr;
  const auto made = std::make_shared<DistinctIds>(unshared ? *unshared : FindDistinct(ids));
  if (ids.size() > kPieceIds) return made;  // Too much to keep.
  made->placement = destinations.placement;
  made->shares = ShareOut(made->deduped.ids, {}, 0, made->deduped.ids.size(), destinations);
  if (given != nullptr) given->Hold(made);
  tables_default.Hold(made);
  return made;
}

std::shared_ptr<const DistinctIds> Deduplicate(std::span<const int64_t> ids,
                                               const std::optional<IdPlan>& plan) {
  std::shared_ptr<const DistinctIds> found = plan ? PlanSlot::Of(*plan).Find(ids) : nullptr;
  return found ? found : std::make_shared<DistinctIds>(FindDistinct(ids));
}

}  // namespace internal
}  // namespace embank
