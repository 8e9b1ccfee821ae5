#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "common/model/shipment.h"
#include "server/storage/memory_budget.h"

namespace embank {

// Names one write, however often it is sent.
struct WriteId {
  uint64_t writer = 0;
  uint64_t sequence = 0;
};

// What a run of consecutive partitions remembers of one writer.
class WriterMarks {
 public:
  explicit WriterMarks(size_t partitions) : sequences_(partitions) {}

  uint64_t Last(uint32_t partition) const { return sequences_[IndexOf(partition)]; }
  bool Seen(uint32_t partition, uint64_t sequence) const { return Last(partition) >= sequence; }
  bool SeenAnywhere(uint64_t sequence) const { return highest_ >= sequence; }

  void Mark(std::span<const uint32_t> partitions, uint64_t sequence) {
    const bool is_latest = sequence >= highest_;
    highest_ = std::max(highest_, sequence);
    for (uint32_t partition : partitions) {
      if (is_latest || !Seen(partition, sequence)) sequences_[IndexOf(partition)] = sequence;
    }
  }

  // How many rows the last removal took from the partition, so that a repeat gives the same answer.
  uint32_t& Removed(uint32_t partition) {
    removed_.resize(sequences_.size());
    return removed_[IndexOf(partition)];
  }

  // Takes over a partition's mark from its last owner.
  void Restore(uint32_t partition, const embank::Mark& mark) {
    Mark({&partition, 1}, mark.sequence);
    if (mark.removed != 0 || !removed_.empty()) Removed(partition) = mark.removed;
  }

 private:
  friend class Marks;

  // Their number is a power of two, and the run starts at a multiple of it.
  size_t IndexOf(uint32_t partition) const { return partition & (sequences_.size() - 1); }

  std::vector<uint64_t> sequences_;
  std::vector<uint32_t> removed_;  // Empty until the writer removes rows.
  uint64_t highest_ = 0;
};

// Every writer's marks in a run of partitions.
class Marks {
 public:
  // Null if the writer is new. The chaos test replaces it when it links, so it is not inline.
  const WriterMarks* Find(uint64_t writer) const;

  WriterMarks& Of(uint64_t writer, size_t partitions, Reservation& reservation);

  std::vector<Mark> In(uint32_t partition) const;

 private:
  absl::flat_hash_map<uint64_t, WriterMarks> by_writer_;
};

}  // namespace embank
