#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include "common/model/shipment.h"
#include "common/threads/mutex.h"
#include "server/kernels/device.h"

namespace embank {

// IDs with the partition of each.
struct Keys {
  std::span<const int64_t> ids;
  std::span<const uint32_t> partitions;
};

// Calls visit(partition, how many times it occurs) for each of the sorted `partitions`.
template <typename Visit>
void ForEachRun(std::span<const uint32_t> partitions, Visit visit) {
  for (auto run = partitions.begin(); run != partitions.end();) {
    const auto end = std::upper_bound(run, partitions.end(), *run);
    visit(*run, static_cast<size_t>(end - run));
    run = end;
  }
}

// Some of a partition's stored rows.
struct RowList {
  std::vector<int64_t> ids;
  std::vector<std::byte*> records;
  std::vector<uint32_t> steps;  // When each was last written. Empty if the index does not know.
};

// A write, as far as it bears on which rows must make room for it.
struct Arrivals {
  std::span<const uint32_t> partitions;  // Of each row that it adds, in ascending order.
  bool are_stored = false;               // Already, so that they may be the ones to go.
  std::span<const int64_t> spared = {};  // Rows that must stay.
  std::optional<int64_t> step = {};      // If it is set, none of those was last written before it.
};

// The positions from `first` to `last`.
struct PositionRange {
  uint64_t first;
  uint64_t last;
};

// Memory that an index has set aside for rows that are yet to be added. What is left of it goes
// back on destruction, which needs no lock.
class NewRows {
 public:
  virtual ~NewRows() = default;

  // Adds `keys` as written in `step`, and gives the uninitialized record of each. If they are more
  // than was set aside, it takes more memory, or adds none of them and fails. The caller holds
  // their stripe's lock.
  virtual absl::Status Add(Keys keys, int64_t step, std::span<std::byte*> records) = 0;
};

// Finds the records of a table's rows on one shard, and owns their memory. Every call takes a
// batch, so that nothing is virtual for each row.
//
// Unless a method says otherwise, its caller holds the lock of the stripe with the partitions that
// it names. A shared lock is enough for the const methods.
class RowIndex {
 public:
  virtual ~RowIndex() = default;

  // The rows of the partitions that count. It needs no lock.
  virtual int64_t size() const = 0;
  // Says whether a partition counts. Those that it starts with do.
  virtual void SetCounted(uint32_t partition, bool counted) = 0;

  // Gives each key's record, or null if it has none. Returns how many are null.
  virtual size_t Find(Keys keys, std::span<std::byte*> records) const = 0;
  // The record of an ID in a served partition, if it never moves; or null. It needs no lock.
  virtual const std::byte* FixedRecord(uint32_t /*partition*/, int64_t /*id*/) const {
    return nullptr;
  }
  // As Find, and notes that the keys are written in `step`.
  virtual size_t FindForWrite(Keys keys, int64_t step, std::span<std::byte*> records) = 0;

  // Fills the empty `rows` with up to `most` of a partition's, going on from `cursor`, which starts
  // at 0. Returns the next cursor, or nothing at the end.
  virtual std::optional<uint64_t> List(uint32_t partition, uint64_t cursor, size_t most,
                                       RowList& rows) const = 0;

  // Each key that a partition could have has a position of its own, and List's cursor is one. They
  // are spread evenly from 0 to the last. That one needs no lock.
  virtual uint64_t last_position() const = 0;
  virtual void Positions(Keys keys, std::span<uint64_t> positions) const = 0;
  // Appends the rows in `range`, in any order.
  virtual void ListRange(uint32_t partition, PositionRange range, RowList& rows) const = 0;

  // When each of the keys, which are stored, was last written. Empty if the index does not know.
  virtual std::vector<uint32_t> Steps(Keys keys) const = 0;
  // Takes those steps from the keys' whole records.
  virtual void RestoreSteps(Keys keys, InRows whole_records) = 0;

  // If this is false, every ID has a record. Reserve then fails, and the five after it do nothing.
  // It needs no lock.
  virtual bool can_add_rows() const = 0;

  // Sets memory aside for a new row in each of `partitions`, which may repeat, or fails with
  // RESOURCE_EXHAUSTED. It changes no row.
  virtual absl::StatusOr<std::unique_ptr<NewRows>> Reserve(std::vector<uint32_t> partitions) = 0;

  // Makes an empty partition's part of the index ready for `rows`, and returns how many of them it
  // lacks. With `tight` it takes the least memory that it can.
  virtual absl::StatusOr<size_t> ExpectKeys(uint32_t partition, size_t rows, bool tight) = 0;
  // Takes the memory for that many more records. It needs no lock.
  virtual absl::Status ExpectRecords(size_t count) = 0;

  // Removes the keys, and sets `removed` to 1 for each that was stored.
  virtual void Remove(Keys keys, std::span<uint8_t> removed) = 0;
  // The IDs last written `idle_steps` or more before `step`. It does a little at a time from
  // `cursor`, which starts at 0 and is left empty at the end.
  virtual std::vector<int64_t> FindIdle(uint32_t partition, int64_t step, int64_t idle_steps,
                                        std::optional<uint64_t>& cursor) const = 0;
  // Moves a partition's records together, so that the memory of removed rows goes back to the
  // budget. It does a little at a time from `cursor`, which starts at 0, and returns whether there
  // is more.
  virtual bool Compact(uint32_t partition, size_t& cursor) = 0;

  // Calls `leave` with the oldest rows, which must go for the partitions to stay within their
  // shares of max_rows. If that returns true, it removes them. Returns how many it has removed.
  virtual size_t Displace(const Arrivals& /*arrivals*/, absl::FunctionRef<bool(Keys)> /*leave*/) {
    return 0;
  }
  // How many that has removed from a partition, wherever the partition was.
  virtual int64_t displaced(uint32_t /*partition*/) const { return 0; }

  // A parcel without rows, which tells another shard's index what to expect of a partition.
  virtual Parcel OpeningParcel(uint32_t partition) const = 0;

  // The last three are for a partition that is neither served nor counted, so only one thread uses
  // it. The caller holds no lock. They take `mutex`, the stripe's, only while they touch what the
  // stripe's other partitions use, so that calls on those do not wait for a long copy.

  // Whether it can take a parcel whose IDs and record size are right.
  virtual bool Accepts(uint32_t partition, const Parcel& parcel) const = 0;
  // Stores the rows of a parcel that it accepts, and removes those that the parcel lists as
  // removed.
  virtual absl::Status Import(uint32_t partition, const Parcel& parcel, FairSharedMutex& mutex) = 0;
  // Frees the partition's memory.
  virtual void Discard(uint32_t partition, FairSharedMutex& mutex) = 0;
};

}  // namespace embank
