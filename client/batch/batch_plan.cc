#include "client/batch/batch_plan.h"

#include <algorithm>
#include <limits>

#include <embank/limits.h>

namespace embank::internal {
namespace {

static_assert(kPieceBytes <= kMaxRequestBytes / 2 && kPieceIds <= kMaxRequestIds);

// The most that a unit can put in a request: a row, an ID, an offset and a weight.
size_t UnitBytes(size_t row_bytes) { return row_bytes + 2 * sizeof(int64_t) + sizeof(float); }

// Pooling is fewer bytes if the batch has more distinct IDs than this.
size_t BreakEvenIds(const Batch& batch, Destinations destinations) {
  const Partitioner partitioner = destinations.placement.partitioner();
  std::vector<uint32_t> last_bag(destinations.count, std::numeric_limits<uint32_t>::max());
  size_t partial_sums = 0;
  for (size_t i = 0; i < batch.ids.size(); ++i) {
    uint32_t& last = last_bag[destinations.placement.OwnerOf(partitioner.Partition(batch.ids[i]))];
    partial_sums += static_cast<size_t>(last != batch.bags[i]);
    last = batch.bags[i];
  }
  const size_t per_row = batch.row_bytes + sizeof(int64_t);  // With its ID, or its offset.
  return partial_sums + (batch.ids.size_bytes() + batch.weights.size_bytes()) / per_row;
}

// Room for a destination's likely share of `count` items.
size_t LikelyShare(size_t count, Destinations destinations) {
  return std::min(count, count / destinations.count * 5 / 4 + 16);
}

}  // namespace

BatchPlan::BatchPlan(const Batch& batch, Destinations destinations, bool may_pool,
                     PlanHandles handles)
    : batch_(batch) {
  const size_t break_even =
      may_pool && !batch.bags.empty() ? BreakEvenIds(batch, destinations) : batch.ids.size();
  // With long bags the start of the batch settles it, and a pooled plan needs no dedup of the rest.
  if (3 * break_even < batch.ids.size() &&
      Dedup(batch.ids.first(2 * break_even)).ids.size() > break_even)
    return;
  distinct_ = FindOrMakePlan(batch.ids, destinations, handles);
  if (deduped().ids.size() > break_even) distinct_.reset();
}

std::vector<Share> BatchPlan::Split(size_t begin, size_t end, Destinations destinations) const {
  if (pooled()) return SplitBags(begin, end, destinations);
  const bool known = end - begin == units() && distinct_->HasSharesFor(destinations);
  return known ? distinct_->shares : ShareOut(deduped(), begin, end, destinations);
}

std::vector<Share> BatchPlan::SplitBags(size_t begin, size_t end, Destinations destinations) const {
  const Partitioner partitioner = destinations.placement.partitioner();
  std::vector<Share> shares(destinations.count);
  for (Share& share : shares) share.ids.reserve(LikelyShare(end - begin, destinations));
  for (size_t i = begin; i < end; ++i) {
    Share& share = shares[destinations.placement.OwnerOf(partitioner.Partition(batch_.ids[i]))];
    if (share.rows.empty() || share.rows.back() != batch_.bags[i]) {
      share.rows.push_back(batch_.bags[i]);
      share.offsets.push_back(std::ssize(share.ids));
    }
    share.ids.push_back(batch_.ids[i]);
    if (!batch_.weights.empty()) share.weights.push_back(batch_.weights[i]);
  }
  return shares;
}

size_t UnitsPerPiece(size_t row_bytes) {
  return std::min(kPieceBytes / UnitBytes(row_bytes), kPieceIds);
}

std::vector<Piece> CutIntoPieces(std::span<const BatchPlan* const> plans) {
  std::vector<Piece> pieces;
  size_t bytes = 0;  // In the last piece, as are `units`.
  size_t units = 0;
  for (size_t index = 0; index < plans.size(); ++index) {
    const BatchPlan& plan = *plans[index];
    size_t begin = 0;
    do {
      const size_t count = std::min(plan.units() - begin, UnitsPerPiece(plan.row_bytes()));
      const size_t cut_bytes = count * UnitBytes(plan.row_bytes());
      if (pieces.empty() || bytes + cut_bytes > kPieceBytes || units + count > kPieceIds ||
          std::ssize(pieces.back()) == kMaxRequestParts) {
        pieces.emplace_back();
        bytes = units = 0;
      }
      pieces.back().push_back({index, begin, begin + count});
      bytes += cut_bytes;
      units += count;
      begin += count;
    } while (begin < plan.units());
  }
  return pieces;
}

}  // namespace embank::internal
