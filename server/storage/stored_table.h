#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <shared_mutex>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "server/kernels/rules.h"
#include "server/storage/dense_index.h"
#include "server/storage/memory_budget.h"

namespace embank {

// Names one write, however often it is sent.
struct WriteId {
  uint64_t writer = 0;
  uint64_t sequence = 0;
};

// One shard's share of a table. Thread-safe.
//
// Its partitions share a few reader-writer locks, called stripes. A thread holds one at a time,
// for one kernel call, so concurrent requests overlap and each row is read or written whole.
class StoredTable {
 public:
  static constexpr size_t kStripes = 8;

  // IDs that are known to be here, ordered by stripe.
  class Selection {
   private:
    friend class StoredTable;
    size_t CountIn(size_t stripe) const { return starts_[stripe + 1] - starts_[stripe]; }

    std::vector<int64_t> ids_;
    std::vector<uint32_t> partitions_;
    std::vector<uint32_t> positions_;  // In the caller's list of IDs.
    std::array<uint32_t, kStripes + 1> starts_{};
  };

  // Takes the memory for `partitions`, or fails with RESOURCE_EXHAUSTED. `spec` is resolved. Every
  // row must be initialized before any other use.
  static absl::StatusOr<std::unique_ptr<StoredTable>> Allocate(const TableSpec& spec,
                                                               Partitioner partitioner,
                                                               std::span<const uint32_t> partitions,
                                                               MemoryBudget& budget);

  // Gives the slots [begin, end) of a partition their first values.
  void Initialize(uint32_t partition, int64_t begin, int64_t end);

  const TableSpec& spec() const { return spec_; }
  int64_t stored_rows() const { return stored_rows_; }
  int64_t step() const { return step_; }  // The highest that an update has carried.

  // Fails if an ID is out of range or in another shard's partition. Nothing below refuses
  // anything, so a request that selects for all its tables first is refused whole or not at all.
  absl::StatusOr<Selection> Select(std::span<const int64_t> ids) const;

  // Writes a float32 row to `out` for each selected ID, in the caller's order.
  void Lookup(const Selection& selection, std::byte* out) const;

  // Adds each selected row, times its scale unless `scales` is empty, to the row of `out` that
  // `bags` gives for its position.
  void Pool(const Selection& selection, std::span<const uint32_t> bags,
            std::span<const float> scales, std::byte* out) const;

  // The writes take distinct IDs and a finite row for each. They skip any partition that has seen
  // `write` or a later one from its writer.
  void Update(const Selection& selection, std::span<const std::byte* const> gradients, int64_t step,
              double lr, WriteId write);
  void Assign(const Selection& selection, std::span<const std::byte* const> values, WriteId write);

 private:
  // A run of consecutive partitions. The lock guards their records and their marks.
  struct Stripe {
    mutable std::shared_mutex lock;
    // For each writer, its last sequence in each of the partitions.
    absl::flat_hash_map<uint64_t, std::vector<uint64_t>> marks;
  };

  StoredTable(const TableSpec& spec, Partitioner partitioner, MemoryBudget& budget);

  size_t StripeOf(uint32_t partition) const { return partition * kStripes >> partition_bits_; }
  std::byte* Record(const Selection& selection, size_t i) const;
  std::span<uint64_t> MarksOf(uint64_t writer, Stripe& stripe);

  template <typename Work>
  void ForStripesInParallel(const Selection& selection, Work work) const;
  template <typename Kernel>
  void ReadStripe(const Selection& selection, size_t stripe, Kernel kernel) const;
  template <typename Kernel>
  void Write(const Selection& selection, std::span<const std::byte* const> rows, WriteId write,
             Kernel kernel);

  const TableSpec spec_;
  const RecordFormat format_;
  const Partitioner partitioner_;
  const int partition_bits_;
  Reservation reservation_;  // Before index_, so that it is given back after the memory is.
  DenseIndex index_;
  int64_t stored_rows_ = 0;
  std::vector<uint8_t> is_here_;  // By partition.
  std::array<Stripe, kStripes> stripes_;
  std::atomic<int64_t> step_ = 0;
};

}  // namespace embank
