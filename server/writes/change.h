#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <absl/status/status.h>

#include "common/rows/row_groups.h"
#include "server/storage/stored_table.h"

namespace embank {

// In the order of Entry.Kind in shard.proto.
enum class ChangeKind : uint8_t {
  kUpdate,
  kAssignment,
  kRecords,
  kInitialization,
  kDeletion,
  kEviction,
  kCompaction
};

// All that a change's result depends on. It points into the change.
struct ChangeFacts {
  ChangeKind kind;
  WriteId id = {};
  const Selection* selection = nullptr;
  std::span<const uint32_t> partitions = {};  // If it has no selection.
  RowGroups rows = {};                        // Without starts, there is one for each ID, if any.
  bool shares_rows = false;                   // Several IDs may have the same row.
  bool adds_rows = false;
  int64_t step = 0;
  double lr = 0;
  std::optional<double> beta1 = {};
  int64_t idle_steps = 0;
  std::vector<std::pair<WriteId, PartitionSet>> marks = {};  // That it leaves beside its own.
};

// What a write does to one table. By the time it is committed it has passed every check and has
// reserved what it needs, so it can no longer be refused.
//
// A change skips any partition that has seen it, or a later write from the same writer. So it is
// safe to send again, also after it has failed midway.
class Change {
 public:
  // How a change that comes from an entry is applied, on each copy alike. It skips nothing, and may
  // take memory past the limit.
  struct Replay {
    int64_t age;      // The step in which its rows count as written.
    bool is_primary;  // Only that copy is saved, mirrored, shipped and counted.
  };

  explicit Change(std::shared_ptr<StoredTable> table) : table_(std::move(table)) {}
  virtual ~Change() = default;

  StoredTable& table() const { return *table_; }
  const std::shared_ptr<StoredTable>& shared_table() const { return table_; }

  virtual ChangeFacts Facts() const = 0;
  void SetReplay(Replay replay) { replay_ = replay; }

  // Sets aside the memory for the rows that it will add, or fails with RESOURCE_EXHAUSTED, and lets
  // snapshots keep the rows that it will change, or fails with FAILED_PRECONDITION. It changes no
  // row, so a request that first reserves for all its tables is refused whole or not at all.
  virtual absl::Status Reserve() { return absl::OkStatus(); }

  // Returns how many rows the change has removed, this time or when it first came. It may throw
  // std::bad_alloc.
  virtual int64_t Apply() = 0;

 protected:
  const std::optional<Replay>& replay() const { return replay_; }
  bool is_on_backup() const { return replay_ && !replay_->is_primary; }

  // As in Marks.
  PartitionSet BeginWrite(WriteId id) const {
    if (!replay_) return table_->marks().Begin(id);
    PartitionSet none(table_->partitioner().partitions());
    table_->marks().Add(id, none);
    return none;
  }
  PartitionSet BeginRemoval(WriteId id) const {
    if (!replay_) return table_->marks().BeginRemoval(id);
    table_->marks().AddRemoval(id);
    return PartitionSet(table_->partitioner().partitions());
  }

 private:
  const std::shared_ptr<StoredTable> table_;
  std::optional<Replay> replay_;
};

}  // namespace embank
