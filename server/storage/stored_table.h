#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "common/model/partitioner.h"
#include "common/model/row_shares.h"
#include "common/threads/atomic_max.h"
#include "server/storage/marks.h"
#include "server/storage/row_index.h"
#include "server/storage/selection.h"
#include "server/storage/stripes.h"
#include "server/storage/table_memory.h"

namespace embank {

// Where a scan of a shard's rows has got to. It starts from zeros.
struct ScanPlace {
  uint32_t partition = 0;
  uint64_t cursor = 0;
};

// A row's weights in float32, or what WholeRecordBytes describes.
enum class RowForm { kFloats, kWholeRecord, kNothing };

// What a table has in a cluster with two copies.
struct TableExtras {
  std::vector<uint32_t> backups = {};  // It holds them, but neither serves nor counts them.
  uint64_t id = 0;                     // These two are as in the catalog.
  uint64_t salt = 0;
};

struct TableTraffic {
  std::atomic<int64_t> rows_read = 0;
  std::atomic<int64_t> rows_written = 0;
  std::atomic<int64_t> rows_removed = 0;     // To stay within max_rows.
  std::atomic<int64_t> skipped_retries = 0;  // One for each partition that had seen a write.
};

// One shard's share of a table: its index, its locks, and the ways to read it. What changes its
// rows is in server/writes/, and what moves its partitions is in server/moves/. Thread-safe.
//
// If the device fails, what a call reads or writes means nothing: ask the device afterwards.
class StoredTable {
 public:
  // Takes the memory for a dense table's `partitions`, or fails with RESOURCE_EXHAUSTED. `spec` is
  // resolved. Every row of a dense table must be initialized before any other use.
  static absl::StatusOr<std::unique_ptr<StoredTable>> Allocate(const TableSpec& spec,
                                                               Partitioner partitioner,
                                                               std::span<const uint32_t> partitions,
                                                               const TableMemory& memory,
                                                               const TableExtras& extras = {});

  // Gives the slots [begin, end) of a dense partition their initial values.
  void Initialize(uint32_t partition, int64_t begin, int64_t end);

  const TableSpec& spec() const { return spec_; }
  uint64_t id() const { return id_; }  // These two are 0 without extras.
  uint64_t salt() const { return salt_; }
  Partitioner partitioner() const { return partitioner_; }
  RowShares shares() const { return {spec_, partitioner_.partitions()}; }
  int64_t stored_rows() const { return index_->size(); }
  int64_t memory_used() const { return reservation_.bytes(); }
  int64_t step() const { return step_; }  // The highest that an update has carried.
  TableTraffic& traffic() const { return traffic_; }

  // Lets calls use a partition that it has, or keeps them from it. The gate must be closed.
  void SetServed(uint32_t partition, bool served) { is_served_[partition] = served ? 1 : 0; }
  // Says whether the partition's rows count as stored here.
  void SetCounted(uint32_t partition, bool counted);
  bool Counts(uint32_t partition) const { return is_counted_[partition] != 0; }  // For its caller.
  int64_t tenure() const { return tenure_; }  // Rises whenever a partition comes or goes.
  void BeginTenure() { ++tenure_; }

  // These three need a pass, or the gate closed.
  bool Serves(uint32_t partition) const { return is_served_[partition] != 0; }
  int64_t RowsPerPartition() const;  // On average.
  int64_t removed_rows() const;      // By the partitions that it serves, to stay within max_rows.

  // Whether anyone has used it without naming its epoch.
  bool has_unfenced_clients() const { return has_unfenced_clients_ || marks_.HasUndatedWriter(); }
  void NoteUnfencedClient() { has_unfenced_clients_.store(true, std::memory_order_relaxed); }

  // FAILED_PRECONDITION unless it serves all of them.
  absl::Status CheckServes(std::span<const uint32_t> partitions) const;

  // Fails if an ID is out of range or in another shard's partition. The result is good while the
  // caller holds its pass through the gate.
  absl::StatusOr<Selection> Select(std::span<const int64_t> ids) const;

  // Starts loading their rows into the cache, where that is cheap. It passes over bad IDs.
  void Prefetch(std::span<const int64_t> ids) const;

  // Writes a float32 row to `out` for each selected ID, in the caller's order, or from the float
  // that `places` gives for its position.
  void Lookup(const Selection& selection, std::byte* out,
              std::span<const uint32_t> places = {}) const;

  // Adds each selected row, times its scale unless `scales` is empty, to the row of `out` that
  // `bags` gives for its position. `out` is zeros.
  void Pool(const Selection& selection, std::span<const uint32_t> bags,
            std::span<const float> scales, std::byte* out) const;

  // Appends up to `most` stored IDs and their rows. Returns where to go on, or nothing at
  // the end. A scan meets each row that is stored throughout exactly once. It goes through
  // `partitions`, which are in order, or through all if that is empty.
  std::optional<ScanPlace> Scan(ScanPlace from, size_t most, std::vector<int64_t>& ids,
                                std::byte* out, RowForm form = RowForm::kFloats,
                                std::span<const uint32_t> partitions = {}) const;

  // As Lookup, but records as they are stored, with their optimizer state.
  void ReadRecords(const Selection& selection, std::byte* out) const;

  // Takes the memory for the rows that `partitions` are about to get. `rows` goes by partition.
  absl::Status MakeRoom(std::span<const uint32_t> partitions, std::span<const int64_t> rows,
                        bool tight);

  // Moves the partitions' rows together, which gives the memory of removed rows back to the budget.
  void Compact(std::span<const uint32_t> partitions);

  // The rest are for writes, cuts and moves, which take the stripes' locks themselves.

  Stripes& stripes() { return stripes_; }
  Reservation& reservation() { return reservation_; }
  Marks& marks() { return marks_; }
  const Marks& marks() const { return marks_; }
  RowIndex& index() { return *index_; }
  Device& device() const { return device_; }
  const RecordFormat& format() const { return format_; }
  void RaiseStep(int64_t step) { RaiseTo(step_, step); }

  // Gives records their initial values. `keys` has the RowKey of each.
  void InitializeRecords(std::span<const uint64_t> keys, Records records);
  // Copies the whole records of `rows` to `out`, end to end.
  void CopyWholeRecords(const RowList& rows, std::byte* out) const;

 private:
  StoredTable(const TableSpec& spec, Partitioner partitioner, const TableMemory& memory,
              const TableExtras& extras);

  // Runs `kernel` on a slice's records, under its stripe's lock.
  void Read(const Stripe& stripe, Keys keys,
            absl::FunctionRef<void(Records, const InitialValues&)> kernel) const;

  const TableSpec spec_;
  const uint64_t id_;
  const uint64_t salt_;
  const RecordFormat format_;
  const InitRule init_;
  const StateValues initial_state_;
  const Partitioner partitioner_;
  Device& device_;
  Reservation reservation_;  // Before the index, so that it is given back after the memory is.
  std::unique_ptr<RowIndex> index_;
  Stripes stripes_;
  Marks marks_;
  std::vector<uint8_t> is_served_;  // By partition, as is the next.
  std::vector<uint8_t> is_counted_;
  std::atomic<int64_t> step_ = 0;
  std::atomic<int64_t> tenure_ = 0;
  std::atomic<bool> has_unfenced_clients_ = false;
  mutable TableTraffic traffic_;
};

// By their IDs in the catalog.
using Tables = absl::flat_hash_map<uint64_t, std::shared_ptr<StoredTable>>;

}  // namespace embank
