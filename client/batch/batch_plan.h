// Decides what each shard is asked for a batch of IDs. It does no input or output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/batch/distinct_ids.h"
#include "client/batch/plan_slot.h"

namespace embank::internal {

// One table's IDs in a call. The arrays must outlive the plan.
struct Batch {
  std::span<const int64_t> ids;
  size_t row_bytes = 0;
  std::span<const uint32_t> bags = {};  // The bag of each ID, ascending; empty without bags.
  std::span<const float> weights = {};  // A factor for each ID, or empty.
};

// The most that some units can put in one request.
struct Load {
  size_t ids = 0;
  size_t bytes = 0;        // That travel.
  size_t named_bytes = 0;  // Of the IDs' rows, which is the shard's work.

  Load operator+(const Load& other) const {
    return {ids + other.ids, bytes + other.bytes, named_bytes + other.named_bytes};
  }
  bool FitsInAPiece() const;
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
  size_t units() const { return ids().size(); }
  std::span<const int64_t> ids() const {
    return pooled() ? batch_.ids : deduped().ids;
  }  // By unit.
  std::span<const float> weights() const {
    return pooled() ? batch_.weights : std::span<const float>();
  }

  // A call with such a plan is not cut for speed alone, so a full shard refuses all of it or none.
  bool may_add_rows() const { return may_add_rows_; }
  void SetMayAddRows() { may_add_rows_ = true; }

  Load LoadOf(size_t units) const;
  size_t MostUnitsInAPiece() const;

  // How many units each partition has.
  std::vector<size_t> CountByPartition(Partitioner partitioner) const;

  // Splits the partitions into `runs` equal runs, a power of two, and puts the units in their
  // order. A piece must then hold whole runs, and so has all the positions of each of its IDs.
  void SortIntoRuns(Partitioner partitioner, uint32_t runs);
  std::span<const size_t> run_ends() const { return run_ends_; }  // Empty until then.

  // Each destination's share of the units [begin, end), in that order.
  std::shared_ptr<const std::vector<Share>> Split(size_t begin, size_t end,
                                                  Destinations destinations) const;

 private:
  bool ChoosePooled(Destinations destinations, PlanHandles handles);
  std::vector<Share> SplitBags(size_t begin, size_t end, Destinations destinations) const;

  Batch batch_;
  std::shared_ptr<const DistinctIds> distinct_;
  // If it is pooled: the whole batch's shares, under that placement.
  std::shared_ptr<const std::vector<Share>> pooled_shares_;
  PartitionMap pooled_placement_;
  std::vector<uint32_t> order_;  // Of the units. Empty for their own.
  std::vector<size_t> run_ends_;
  bool may_add_rows_ = false;
};

}  // namespace embank::internal
