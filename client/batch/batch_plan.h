// Decides what each shard is asked for a batch of IDs. It does no input or output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/model/layout.h"
#include "common/rows/dedup.h"

namespace embank::internal {

// The most that one round of requests carries, over all shards. It is well within a request's
// limits even if all of it goes to one shard, and it bounds the memory that a large call takes.
inline constexpr size_t kPieceBytes = size_t{16} << 20;
inline constexpr size_t kPieceIds = size_t{1} << 18;

// One table's IDs in a call. The arrays must outlive the plan.
struct Batch {
  std::span<const int64_t> ids;
  size_t row_bytes = 0;
  std::span<const uint32_t> bags = {};  // The bag of each ID, ascending; empty without bags.
  std::span<const float> weights = {};  // A factor for each ID, or empty.
};

// What one shard is asked about one table in one piece.
struct Share {
  std::vector<int64_t> ids;
  std::vector<int64_t> offsets;  // If the plan is pooled.
  std::vector<float> weights;    // If it is pooled and the batch has weights.
  // What each row that travels stands for: a bag if pooled, otherwise an index into deduped().ids.
  std::vector<uint32_t> rows;
};

// What is worked out from a list of IDs that travels as a row for each distinct ID.
struct DistinctIds {
  Deduped deduped;
  Repeats repeats;
  // The next three are empty unless it is remembered.
  std::vector<int64_t> ids = {};
  PartitionMap placement = {};
  std::vector<Share> shares = {};
};

// Remembers a table's latest IDs, because an update mostly names those of the lookup before it, or
// each of them once. Thread-safe.
class RecentIds {
 public:
  std::shared_ptr<const DistinctIds> Plan(std::span<const int64_t> ids, const Layout& layout);

  // The latest plan if it is for `ids`, and otherwise null.
  std::shared_ptr<const DistinctIds> Find(std::span<const int64_t> ids);

 private:
  std::shared_ptr<const DistinctIds> Latest();

  std::mutex mutex_;  // Guards latest_.
  std::shared_ptr<const DistinctIds> latest_;
};

// A batch travels as a row for each distinct ID, or pooled: as a row for each bag on each shard.
class BatchPlan {
 public:
  // Pools if `may_pool` and that is fewer bytes.
  BatchPlan(const Batch& batch, const Layout& layout, bool may_pool, RecentIds& recent);

  bool pooled() const { return distinct_ == nullptr; }
  const Deduped& deduped() const { return distinct_->deduped; }  // Unless pooled.
  const Repeats& repeats() const { return distinct_->repeats; }  // Unless pooled.
  size_t row_bytes() const { return batch_.row_bytes; }

  // The units that the batch can be cut into: positions if pooled, otherwise distinct IDs.
  size_t units() const { return pooled() ? batch_.ids.size() : deduped().ids.size(); }

  // Each member's share of the units [begin, end).
  std::vector<Share> Route(size_t begin, size_t end, const Layout& layout) const;

 private:
  std::vector<Share> RouteBags(size_t begin, size_t end, const Layout& layout) const;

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
