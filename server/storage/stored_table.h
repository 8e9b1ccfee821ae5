#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "common/threads/mutex.h"
#include "server/storage/dense_index.h"
#include "server/storage/growing_index.h"
#include "server/storage/marks.h"
#include "server/storage/table_memory.h"

namespace embank {

// Where a scan of a shard's rows has got to. It starts from zeros.
struct ScanPlace {
  uint32_t partition = 0;
  uint64_t cursor = 0;
};

// A row's weights in float32, or what WholeRecordBytes describes.
enum class RowForm { kFloats, kWholeRecord };

struct TableTraffic {
  std::atomic<int64_t> rows_read = 0;
  std::atomic<int64_t> rows_written = 0;
  std::atomic<int64_t> skipped_retries = 0;  // One for each partition that had seen a write.
};

// One shard's share of a table. Thread-safe.
//
// Its partitions share a few reader-writer locks, called stripes; on a GPU, one. A thread holds one
// at a time, for one kernel call, so concurrent requests overlap and each row is read or written
// whole.
//
// Which partitions it serves changes only while no other call runs; the shard sees to that.
//
// If the device fails, what a call reads or writes means nothing: ask the device afterwards.
class StoredTable {
 public:
  static constexpr size_t kStripes = 8;

  // IDs that are known to be here. They are ordered by kStripes stripes on every device, because
  // that is the order in which a bag is summed.
  class Selection {
   private:
    friend class StoredTable;
    std::vector<int64_t> ids_;
    std::vector<uint32_t> partitions_;
    std::vector<uint32_t> positions_;  // In the caller's list of IDs.
    std::array<uint32_t, kStripes + 1> starts_{};
  };

  // A write of distinct IDs, with the memory for any rows that it will add.
  class PreparedWrite {
   private:
    friend class StoredTable;
    Selection selection_;
    WriteId id_;
    int64_t step_ = 0;
    double admit_probability_ = 1;
    bool has_whole_records_ = false;  // So new rows need no first values.
    std::array<GrowingIndex::Room, kStripes> rooms_;
  };

  // Takes the memory for a dense table's `partitions`, or fails with RESOURCE_EXHAUSTED. `spec` is
  // resolved. Every row of a dense table must be initialized before any other use.
  static absl::StatusOr<std::unique_ptr<StoredTable>> Allocate(const TableSpec& spec,
                                                               Partitioner partitioner,
                                                               std::span<const uint32_t> partitions,
                                                               const TableMemory& memory);

  // Gives the slots [begin, end) of a dense partition their first values.
  void Initialize(uint32_t partition, int64_t begin, int64_t end);

  const TableSpec& spec() const { return spec_; }
  Partitioner partitioner() const { return partitioner_; }
  int64_t stored_rows() const { return growing_ ? growing_->size() : dense_rows_.load(); }
  int64_t memory_used() const { return reservation_.bytes(); }
  int64_t step() const { return step_; }  // The highest that an update has carried.

  const TableTraffic& traffic() const { return traffic_; }

  // FAILED_PRECONDITION unless it serves all of them.
  absl::Status CheckServes(std::span<const uint32_t> partitions) const;

  // Fails if an ID is out of range or in another shard's partition.
  absl::StatusOr<Selection> Select(std::span<const int64_t> ids) const;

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

  // As Lookup, but whole records, of a dense table.
  void ReadRecords(const Selection& selection, std::byte* out) const;

  // These change no row, and fail with RESOURCE_EXHAUSTED if the new ones do not fit. So a request
  // that prepares all its tables first is refused whole or not at all. The rows' age counts from
  // `step`, or from the table's own if that is later.
  absl::Status PrepareUpdate(Selection selection, int64_t step, WriteId id, PreparedWrite& write);
  absl::Status PrepareAssign(Selection selection, int64_t step, WriteId id, PreparedWrite& write);

  // These take a finite row for each ID. Like all writes, they skip any partition that has seen
  // this one or a later one from its writer. So one that throws std::bad_alloc can be made again.
  void Update(PreparedWrite& write, InRows gradients, double lr);
  void Assign(PreparedWrite& write, InRows values);
  void WriteRecords(PreparedWrite& write, InRows records);  // Whole ones, after PrepareAssign.

  // A writer's latest sequence in a partition, or 0.
  uint64_t LastSequence(uint64_t writer, uint32_t partition) const;
  // Notes a write in partitions where it has no IDs.
  void MarkWritten(std::span<const uint32_t> partitions, WriteId id);

  // The next three are for a growing table. The first two return how many rows the write has
  // removed.
  int64_t Delete(const Selection& selection, WriteId id);
  // Removes the rows of `partitions` that were written `idle_steps` or more before `step`.
  int64_t Evict(std::span<const uint32_t> partitions, int64_t step, int64_t idle_steps, WriteId id);
  // Moves their rows together, which gives the memory of removed rows back to the budget.
  void Pack(std::span<const uint32_t> partitions);

  // The rest move a partition. One thread at a time calls them.

  // Lets calls use a partition that it has, or keeps them from it.
  void SetServed(uint32_t partition, bool served) { is_here_[partition] = served ? 1 : 0; }
  // Whether the partition's rows count as stored here.
  void SetCounted(uint32_t partition, bool counted);
  // Starts or stops noting which of a partition's IDs are written or removed.
  void Watch(uint32_t partition, bool watch);
  size_t CountWritten(uint32_t partition) const;
  std::vector<int64_t> TakeWritten(uint32_t partition);

  // Parcels lack their table's ID. The first has no rows.
  Parcel OpeningParcel(uint32_t partition) const;
  // Up to `most` rows from `cursor`, which starts at 0 and is left empty at the end.
  Parcel NextParcel(uint32_t partition, std::optional<uint64_t>& cursor, size_t most) const;
  Parcel ParcelOf(uint32_t partition, std::span<const int64_t> ids) const;
  std::vector<Mark> MarksIn(uint32_t partition) const;

  // Takes in a parcel of a partition that it neither serves nor counts.
  absl::Status Unpack(uint32_t partition, const Parcel& parcel);
  // Frees such a partition.
  void Discard(uint32_t partition);

 private:
  // A run of consecutive partitions. The lock guards their records, their index and their marks.
  struct Stripe {
    mutable FairSharedMutex lock;
    Marks marks;
    std::optional<uint32_t> watched;  // One of them, and what has been written to it.
    absl::flat_hash_set<int64_t> written;

    void Note(uint32_t partition, int64_t id) {
      if (watched == partition) written.insert(id);
    }
  };

  // One stripe's stretch of a selection.
  struct Stretch {
    size_t stripe;
    size_t begin;
    size_t count;

    template <typename T>
    std::span<const T> Of(const std::vector<T>& items) const {
      return items.empty() ? std::span<const T>() : std::span(items).subspan(begin, count);
    }
  };

  // The part of a write that one stripe has not seen.
  struct Unseen {
    std::vector<int64_t> ids;
    std::vector<uint32_t> partitions;
    std::vector<const std::byte*> rows;
    std::vector<std::byte*> records;

    void KeepIf(absl::FunctionRef<bool(size_t)> keep);
  };

  StoredTable(const TableSpec& spec, Partitioner partitioner, const TableMemory& memory);

  size_t StripeOf(uint32_t partition) const {
    return partition * stripes_.size() >> partition_bits_;
  }
  Stretch StretchOf(const Selection& selection, size_t stripe) const;

  // Calls work(stretch) for each stripe that has selected IDs; on several cores, if there are many.
  absl::Status ForStripesInParallel(const Selection& selection,
                                    absl::FunctionRef<absl::Status(Stretch)> work) const;

  // The next five need the stripe's lock.
  void Locate(Keys keys, std::span<std::byte*> records) const;
  WriterMarks& MarksOf(uint64_t writer, size_t stripe);
  Unseen UnseenPart(const PreparedWrite& write, Stretch stretch, InRows rows) const;
  std::vector<uint32_t> PartitionsOfNewRows(const PreparedWrite& write, const Unseen& part) const;
  void AddNewRows(PreparedWrite& write, size_t stripe, int64_t step, Unseen& part);

  void CountSkipped(const PreparedWrite& write, Stretch stretch, const WriterMarks& marks);
  bool Admits(const PreparedWrite& write, int64_t id) const;

  // Appends stored IDs of a partition, their records and, if it grows, their steps. Needs the lock.
  std::optional<uint64_t> List(uint32_t partition, uint64_t cursor, size_t most,
                               std::vector<int64_t>& ids, std::vector<std::byte*>& records,
                               std::vector<uint32_t>& steps) const;
  // Copies whole records to `out`, end to end. Needs the lock.
  void CopyOut(Records records, std::span<const uint32_t> steps, std::byte* out) const;
  void Fill(Parcel& parcel, Records records, std::span<const uint32_t> steps) const;
  absl::Status CheckParcel(uint32_t partition, const Parcel& parcel) const;
  absl::Status UnpackDense(uint32_t partition, const Parcel& parcel);
  absl::Status UnpackGrowing(uint32_t partition, const Parcel& parcel);
  int64_t DenseBytes(uint32_t partition) const {
    return partitioner_.RowsIn(partition, spec_.rows) * static_cast<int64_t>(format_.record_bytes);
  }
  absl::Status Prepare(Selection selection, int64_t step, WriteId id, PreparedWrite& write);
  void Read(const Selection& selection, Stretch stretch,
            absl::FunctionRef<void(Records, const FirstValues&)> kernel) const;
  void Write(PreparedWrite& write, InRows rows, absl::FunctionRef<void(const Unseen&)> kernel);

  const TableSpec spec_;
  const RecordFormat format_;
  const InitRule init_;
  const Partitioner partitioner_;
  const int partition_bits_;
  const TableMemory memory_;
  Device& device_;
  Reservation reservation_;  // Before the indexes, so that it is given back after the memory is.
  DenseIndex dense_;
  std::atomic<int64_t> dense_rows_ = 0;
  std::unique_ptr<GrowingIndex> growing_;  // If set, dense_ is empty.
  std::vector<uint8_t> is_here_;           // By partition.
  std::vector<Stripe> stripes_;
  std::atomic<int64_t> step_ = 0;
  mutable TableTraffic traffic_;
};

}  // namespace embank
