// One round of a group on one table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "server/groups/group_part.h"
#include "server/writes/row_write.h"

namespace embank {

// The marks that a round leaves on the partitions that apply it.
struct RoundMarks {
  struct Writer {
    uint64_t id;
    std::vector<uint32_t> partitions;  // In order.
  };

  uint64_t round = 0;
  Writer group;
  // Each rank's join ID is marked too. That tells a repeat of this round from another client's
  // round of the same number.
  std::vector<Writer> join_ids = {};

  bool Has(uint64_t writer, uint32_t partition) const;
};

// The update that the ranks' gradients add up to.
class RoundUpdate final : public RowUpdate {
 public:
  RoundUpdate(RowBatch batch, int64_t step, double lr, RoundMarks marks);

  const RoundMarks& marks() const { return marks_; }

  int64_t Apply() override;

 private:
  const RoundMarks marks_;
};

// The items that have come for a round so far. It only points to them.
class Round {
 public:
  explicit Round(uint32_t world_size) : by_rank_(world_size) {}

  void Add(uint32_t rank, GroupPart::Item& item) { by_rank_[rank].push_back(&item); }

  // Those of `partitions` for which every rank has an open item. All such lists are in order.
  std::vector<uint32_t> Complete(std::vector<uint32_t> partitions) const;
  // The ranks that lack an open item for any of `partitions`.
  std::vector<uint32_t> MissingRanks(std::span<const uint32_t> partitions) const;

  // Combines the gradients for complete `partitions` in the order of the ranks, and reserves the
  // memory for new rows. The update reads the items' gradients.
  absl::StatusOr<std::unique_ptr<RoundUpdate>> Combine(
      const GroupRank& group, const std::vector<uint32_t>& partitions) const;

  // Takes `partitions` out of those that the items wait for. It does not throw.
  void Close(std::span<const uint32_t> partitions);

 private:
  std::vector<uint32_t> OpenPartitionsOf(uint32_t rank) const;

  std::vector<std::vector<GroupPart::Item*>> by_rank_;
};

}  // namespace embank
