// Decides what each shard is asked for a batch of IDs. It does no input or output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/batch/distinct_ids.h"
#include "client/batch/limits.h"
#include "client/batch/plan_slot.h"
#include "common/rows/dedup.h"

namespace embank::internal {

// One table's IDs in a call. The arrays must outlive the plan.
struct Batch {
  std::span<const int64_t> ids;
  size_t row_bytes = 0;
  std::span<const uint32_t> bags = {};  // The bag of each ID, ascending; empty without bags.
  std::span<const float> weights = {};  // A factor for each ID, or empty.
};

// A batch travels as a row for each distinct ID, or pooled: as a row for each bag on each shard.
class BatchPlan {
 public:
  // Pools if `may_pool` and that is fewer bytes.
  BatchPlan(const Batch& batch, Destinations destinations, bool may_pool, PlanHandles handles);

  bool pooled() const { return distinct_ == nullptr; }
  const Deduped& deduped() const { return distinct_->deduped; }  // Unless pooled.
  const Repeats& repeats() const { return distinct_->repeats; }  // Unless pooled.
  size_t row_bytes() const { return batch_.row_bytes; }

  // The units that the batch can be cut into: positions if pooled, otherwise distinct IDs.
  size_t units() const { return pooled() ? batch_.ids.size() : deduped().ids.size(); }

  // Each destination's share of the units [begin, end).
  std::vector<Share> Split(size_t begin, size_t end, Destinations destinations) const;

 private:
  std::vector<Share> SplitBags(size_t begin, size_t end, Destinations destinations) const;

  Batch batch_;
  std::shared_ptr<const DistinctIds> distinct_;
};

// How many units with rows of this size fit in a piece.
size_t UnitsPerPiece(size_t row_bytes);

// The units [begin, end) of the plan with the index `plan`.
struct Cut {
  size_t plan;
  size_t begin;
  size_t end;
};

using Piece = std::vector<Cut>;

// Packs plans into pieces, in order. Every plan gets at least one cut, and one that would fit in a
// piece of its own gets exactly one.
std::vector<Piece> CutIntoPieces(std::span<const BatchPlan* const> plans);

}  // namespace embank::internal
