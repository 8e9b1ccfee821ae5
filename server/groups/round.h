// One round of a group on one table: who has brought what, and what that adds up to.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include "common/model/partition_set.h"
#include "server/groups/group_part.h"
#include "server/writes/change.h"

namespace embank {

class Round;
struct WaitingPart;

// A part's item in its round.
struct Contribution {
  WaitingPart* waiting;
  const GroupPart* part;
  const GroupPart::Item* item;
  PartitionSet open;       // The partitions that have yet to apply the round.
  Round* round = nullptr;  // Null unless it is in one.
};

// Partitions for which every rank has brought gradients, from when that is found until they have
// been applied.
struct CompleteRound {
  struct Source {
    const Contribution* contribution;
    PartitionSet partitions;  // For which it counts.
  };

  Round* round;
  PartitionSet partitions;
  std::vector<Source> sources = {};  // In the order of the ranks.

  // Sums the gradients, and reserves the memory for new rows. The change reads this object and the
  // sources. It needs no lock.
  absl::StatusOr<std::unique_ptr<Change>> Combine() const;
};

// It only points to its contributions. A change costs the same however many ranks there are, until
// all have come.
class Round {
 public:
  using Contributions = absl::InlinedVector<Contribution*, 1>;     // Of one rank, the latest last.
  using Key = std::tuple<uint64_t, const StoredTable*, uint64_t>;  // Writer, table and round.

  Round(Key key, const Contribution& first);

  const Key& key() const { return key_; }
  const absl::flat_hash_map<uint32_t, Contributions>& by_rank() const { return by_rank_; }
  bool is_unused() const { return by_rank_.empty() && committing_.empty(); }

  // Fails if it disagrees with the other ranks.
  absl::Status Add(Contribution& contribution);
  void Remove(Contribution& contribution);  // It does not throw.

  // Those of `partitions` that are being committed with the gradients of `join_id`, or with null of
  // anyone.
  PartitionSet Committing(const PartitionSet& partitions, const uint64_t* join_id) const;

  // Those of the contribution's partitions that have become complete. They are not found again
  // between BeginCommit and EndCommit.
  std::optional<CompleteRound> FindComplete(const Contribution& latest);
  void BeginCommit(const CompleteRound& complete) { committing_.push_back(&complete); }
  void EndCommit(const CompleteRound& complete);

  // Sets the flag of each rank that lacks any of `partitions`.
  void FlagMissingRanks(const PartitionSet& partitions, std::vector<bool>& missing) const;

 private:
  PartitionSet OpenPartitionsOf(const Contributions& contributions) const;

  const Key key_;
  const uint32_t partition_count_;
  // What all ranks must agree on, and who said it first.
  const uint32_t first_rank_;
  const uint32_t world_size_;
  const bool mean_;
  const double lr_;
  const std::optional<double> beta1_;
  absl::flat_hash_map<uint32_t, Contributions> by_rank_;
  absl::InlinedVector<const CompleteRound*, 1> committing_;
};

}  // namespace embank
