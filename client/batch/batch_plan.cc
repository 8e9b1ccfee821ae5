#include "client/batch/batch_plan.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "client/batch/limits.h"
#include "embank/limits.h"

namespace embank::internal {
namespace {

static_assert(kPieceBytes <= kMaxRequestBytes / 2 && kPieceIds <= kMaxRequestIds);

constexpr size_t kIdBytes = sizeof(int64_t) + sizeof(float);  // With its weight or its place.
constexpr size_t kOffsetBytes = sizeof(int64_t);

}  // namespace

bool Load::FitsInAPiece() const {
  return ids <= kPieceIds && bytes <= kPieceBytes && named_bytes <= kMaxRequestBytes;
}

BatchPlan::BatchPlan(const Batch& batch, Destinations destinations, bool may_pool,
                     PlanHandles handles)
    : batch_(batch) {
  if (may_pool && !batch.bags.empty() && ChoosePooled(destinations, handles)) {
    distinct_.reset();
  } else {
    pooled_shares_.reset();
    if (!distinct_) distinct_ = FindOrMakePlan(batch.ids, destinations, handles);
  }
}

bool BatchPlan::ChoosePooled(Destinations destinations, PlanHandles handles) {
  pooled_placement_ = destinations.placement;
  pooled_shares_ =
      std::make_shared<std::vector<Share>>(SplitBags(0, batch_.ids.size(), destinations));
  // Pooling is fewer bytes if the batch has more distinct IDs than this.
  size_t break_even =
      (batch_.ids.size_bytes() + batch_.weights.size_bytes()) / (row_bytes() + kOffsetBytes);
  for (const Share& share : *pooled_shares_) break_even += share.bags.size();
  // With long bags the start of the batch settles it, and a pooled plan needs no dedup of the rest.
  if (3 * break_even < batch_.ids.size() &&
      Dedup(batch_.ids.first(2 * break_even)).ids.size() > break_even)
    return true;
  distinct_ = FindOrMakePlan(batch_.ids, destinations, handles);
  return deduped().ids.size() > break_even;
}

Load BatchPlan::LoadOf(size_t units) const {
  const size_t rows = pooled() ? std::min<size_t>(units, batch_.bags.back() + 1) : units;
  return {units, units * kIdBytes + rows * (row_bytes() + kOffsetBytes), units * row_bytes()};
}

size_t BatchPlan::MostUnitsInAPiece() const {
  size_t most = 0;
  for (size_t step = std::bit_floor(kPieceIds); step > 0; step /= 2) {
    if (LoadOf(most + step).FitsInAPiece()) most += step;
  }
  return most;
}

std::vector<size_t> BatchPlan::CountByPartition(Partitioner partitioner) const {
  std::vector<size_t> counts(partitioner.partitions());
  for (const int64_t id : ids()) ++counts[partitioner.Partition(id)];
  return counts;
}

void BatchPlan::SortIntoRuns(Partitioner partitioner, uint32_t runs) {
  if (runs == 1) {
    order_.clear();
    run_ends_ = {units()};
    return;
  }
  const std::span<const int64_t> all = ids();
  const int shift = std::countr_zero(partitioner.partitions() / runs);
  // Each entry starts as the beginning of its run, and filling the run moves it to the end.
  run_ends_.assign(runs, 0);
  for (const int64_t id : all) ++run_ends_[partitioner.Partition(id) >> shift];
  std::exclusive_scan(run_ends_.begin(), run_ends_.end(), run_ends_.begin(), size_t{0});
  order_.resize(all.size());
  for (uint32_t unit = 0; unit < all.size(); ++unit)
    order_[run_ends_[partitioner.Partition(all[unit]) >> shift]++] = unit;
}

std::shared_ptr<const std::vector<Share>> BatchPlan::Split(size_t begin, size_t end,
                                                           Destinations destinations) const {
  const bool is_whole = end - begin == units();
  if (pooled()) {
    const bool known = is_whole && pooled_shares_->size() == destinations.count &&
                       pooled_placement_ == destinations.placement;
    return known ? pooled_shares_
                 : std::make_shared<std::vector<Share>>(SplitBags(begin, end, destinations));
  }
  if (is_whole && distinct_->HasSharesFor(destinations)) return {distinct_, &distinct_->shares};
  return std::make_shared<std::vector<Share>>(ShareOut(ids(), order_, begin, end, destinations));
}

std::vector<Share> BatchPlan::SplitBags(size_t begin, size_t end, Destinations destinations) const {
  std::vector<Share> shares = ShareOut(batch_.ids, order_, begin, end, destinations);
  for (Share& share : shares) {
    const size_t most = std::min<size_t>(share.units.size(), batch_.bags.back() + 2);
    share.bags.resize(most);
    share.offsets.resize(most);
    // Where a bag ends cannot be predicted, so this has no branch.
    size_t count = 0;
    uint32_t last = UINT32_MAX;
    for (size_t i = 0; i < share.units.size(); ++i) {
      const uint32_t bag = batch_.bags[share.units[i]];
      share.bags[count] = bag;
      share.offsets[count] = static_cast<int64_t>(i);
      count += static_cast<size_t>(std::exchange(last, bag) != bag);
    }
    share.bags.resize(count);
    share.offsets.resize(count);
  }
  return shares;
}

}  // namespace embank::internal
