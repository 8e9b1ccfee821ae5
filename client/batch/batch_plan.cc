#include "client/batch/batch_plan.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include <embank/limits.h>

namespace embank::internal {
namespace {

static_assert(kPieceBytes <= kMaxRequestBytes / 2 && kPieceIds <= kMaxRequestIds);

// The most that a unit can put in a request: a row, an ID, an offset and a weight.
size_t UnitBytes(size_t row_bytes) { return row_bytes + 2 * sizeof(int64_t) + sizeof(float); }

// Pooling is fewer bytes if the batch has more distinct IDs than this.
size_t BreakEvenIds(const Batch& batch, const Layout& layout) {
  const Partitioner partitioner = layout.partitioner();
  std::vector<uint32_t> last_bag(layout.members.size(), std::numeric_limits<uint32_t>::max());
  size_t partial_sums = 0;
  for (size_t i = 0; i < batch.ids.size(); ++i) {
    uint32_t& last = last_bag[layout.OwnerOf(partitioner.Partition(batch.ids[i]))];
    partial_sums += static_cast<size_t>(last != batch.bags[i]);
    last = batch.bags[i];
  }
  const size_t per_row = batch.row_bytes + sizeof(int64_t);  // With its ID, or its offset.
  return partial_sums + (batch.ids.size_bytes() + batch.weights.size_bytes()) / per_row;
}

// Room for a member's likely share of `count` items.
size_t LikelyShare(size_t count, const Layout& layout) {
  return std::min(count, count / layout.members.size() * 5 / 4 + 16);
}

bool Equal(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end());
}

// The plan for the distinct IDs of `all`.
std::shared_ptr<const DistinctIds> EachOnce(const DistinctIds& all) {
  std::vector<uint32_t> counting(all.deduped.ids.size() + 1);
  std::iota(counting.begin(), counting.end(), 0);
  const std::vector<uint32_t> positions(counting.begin(), counting.end() - 1);
  return std::make_shared<DistinctIds>(DistinctIds{{all.deduped.ids, positions},
                                                   {std::move(counting), positions},
                                                   {},
                                                   all.placement,
                                                   all.shares});
}

bool IsRoutedFor(const DistinctIds& distinct, const Layout& layout) {
  return distinct.shares.size() == layout.members.size() && distinct.placement == layout.placement;
}

std::vector<Share> RouteRows(const Deduped& deduped, size_t begin, size_t end,
                             const Layout& layout) {
  const Partitioner partitioner = layout.partitioner();
  const std::span<const int64_t> ids = std::span(deduped.ids).subspan(begin, end - begin);
  // Each ID's member and its place there. Short loops without growing vectors run twice as fast.
  std::vector<uint32_t> members(ids.size());
  std::vector<uint32_t> places(ids.size());
  std::vector<uint32_t> counts(layout.members.size());
  for (size_t i = 0; i < ids.size(); ++i)
    members[i] = layout.OwnerOf(partitioner.Partition(ids[i]));
  for (size_t i = 0; i < ids.size(); ++i) places[i] = counts[members[i]]++;
  std::vector<Share> shares(counts.size());
  for (size_t member = 0; member < shares.size(); ++member) {
    shares[member].ids.resize(counts[member]);
    shares[member].rows.resize(counts[member]);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    shares[members[i]].ids[places[i]] = ids[i];
    shares[members[i]].rows[places[i]] = static_cast<uint32_t>(begin + i);
  }
  return shares;
}

}  // namespace

std::shared_ptr<const DistinctIds> RecentIds::Latest() {
  std::lock_guard lock(mutex_);
  return latest_;
}

std::shared_ptr<const DistinctIds> RecentIds::Find(std::span<const int64_t> ids) {
  std::shared_ptr<const DistinctIds> latest = Latest();
  return latest && Equal(ids, latest->ids) ? latest : nullptr;
}

std::shared_ptr<const DistinctIds> RecentIds::Plan(std::span<const int64_t> ids,
                                                   const Layout& layout) {
  if (std::shared_ptr<const DistinctIds> latest = Latest();
      latest && IsRoutedFor(*latest, layout)) {
    if (Equal(ids, latest->ids)) return latest;
    if (Equal(ids, latest->deduped.ids)) return EachOnce(*latest);
  }
  const auto planned = std::make_shared<DistinctIds>();
  planned->deduped = Dedup(ids);
  planned->repeats = GroupRepeats(planned->deduped);
  if (ids.size() > kPieceIds) return planned;  // Too much to keep.
  planned->ids.assign(ids.begin(), ids.end());
  planned->placement = layout.placement;
  planned->shares = RouteRows(planned->deduped, 0, planned->deduped.ids.size(), layout);
  std::lock_guard lock(mutex_);
  latest_ = planned;
  return planned;
}

BatchPlan::BatchPlan(const Batch& batch, const Layout& layout, bool may_pool, RecentIds& recent)
    : batch_(batch) {
  const size_t break_even =
      may_pool && !batch.bags.empty() ? BreakEvenIds(batch, layout) : batch.ids.size();
  // With long bags the start of the batch settles it, and a pooled plan needs no dedup of the rest.
  if (3 * break_even < batch.ids.size() &&
      Dedup(batch.ids.first(2 * break_even)).ids.size() > break_even)
    return;
  distinct_ = recent.Plan(batch.ids, layout);
  if (deduped().ids.size() > break_even) distinct_.reset();
}

std::vector<Share> BatchPlan::Route(size_t begin, size_t end, const Layout& layout) const {
  if (pooled()) return RouteBags(begin, end, layout);
  const bool known = end - begin == units() && IsRoutedFor(*distinct_, layout);
  return known ? distinct_->shares : RouteRows(deduped(), begin, end, layout);
}

std::vector<Share> BatchPlan::RouteBags(size_t begin, size_t end, const Layout& layout) const {
  const Partitioner partitioner = layout.partitioner();
  std::vector<Share> shares(layout.members.size());
  for (Share& share : shares) share.ids.reserve(LikelyShare(end - begin, layout));
  for (size_t i = begin; i < end; ++i) {
    Share& share = shares[layout.OwnerOf(partitioner.Partition(batch_.ids[i]))];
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
