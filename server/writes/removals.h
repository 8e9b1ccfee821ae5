// The changes that remove a growing table's rows, and free their memory.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "server/storage/stored_table.h"
#include "server/writes/change.h"

namespace embank {

// Removes the selected rows.
class Deletion final : public Change {
 public:
  Deletion(std::shared_ptr<StoredTable> table, WriteId id, Selection selection)
      : Change(std::move(table)), id_(id), selection_(std::move(selection)) {}

  ChangeFacts Facts() const override { return {ChangeKind::kDeletion, id_, &selection_}; }
  absl::Status Reserve() override;
  int64_t Apply() override;

 private:
  int64_t ApplyToStripe(Stripe& stripe, Keys keys);

  const WriteId id_;
  const Selection selection_;
};

// Removes the rows of `partitions` that were last written `idle_steps` or more before `step`.
class Eviction final : public Change {
 public:
  Eviction(std::shared_ptr<StoredTable> table, WriteId id, std::vector<uint32_t> partitions,
           int64_t step, int64_t idle_steps)
      : Change(std::move(table)),
        id_(id),
        partitions_(std::move(partitions)),
        step_(step),
        idle_steps_(idle_steps) {}

  ChangeFacts Facts() const override {
    return {.kind = ChangeKind::kEviction,
            .id = id_,
            .partitions = partitions_,
            .step = step_,
            .idle_steps = idle_steps_};
  }
  absl::Status Reserve() override;
  int64_t Apply() override;

 private:
  void ApplyToPartition(uint32_t partition);

  const WriteId id_;
  const std::vector<uint32_t> partitions_;
  const int64_t step_;
  const int64_t idle_steps_;
};

// Gives the memory of removed rows back to the budget. No row's value changes, so it needs no
// marks.
class Compaction final : public Change {
 public:
  Compaction(std::shared_ptr<StoredTable> table, std::vector<uint32_t> partitions)
      : Change(std::move(table)), partitions_(std::move(partitions)) {}

  ChangeFacts Facts() const override {
    return {.kind = ChangeKind::kCompaction, .partitions = partitions_};
  }
  int64_t Apply() override {
    table().Compact(partitions_);
    return 0;
  }

 private:
  const std::vector<uint32_t> partitions_;
};

}  // namespace embank
