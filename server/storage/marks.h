#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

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

  bool Seen(uint32_t partition, uint64_t sequence) const {
    return sequences_[IndexOf(partition)] >= sequence;
  }

  bool SeenAnywhere(uint64_t sequence) const { return highest_ >= sequence; }

  void Mark(std::span<const uint32_t> partitions, uint64_t sequence) {
    const bool is_latest = sequence >= highest_;
    highest_ = std::max(highest_, sequence);
    for (uint32_t partition : partitions) {
      if (is_latest || !Seen(partition, sequence)) sequences_[IndexOf(partition)] = sequence;
    }
  }

  // How many rows the write `sequence` has removed here, so that a repeat gives the same answer.
  int64_t& Removed(uint64_t sequence) {
    if (sequence > removal_) removed_ = 0;
    removal_ = std::max(removal_, sequence);
    return removed_;
  }

 private:
  // Their number is a power of two, and the run starts at a multiple of it.
  size_t IndexOf(uint32_t partition) const { return partition & (sequences_.size() - 1); }

  std::vector<uint64_t> sequences_;
  uint64_t highest_ = 0;
  uint64_t removal_ = 0;
  int64_t removed_ = 0;
};

// Every writer's marks in a run of partitions.
class Marks {
 public:
  // Null if the writer is new.
  const WriterMarks* Find(uint64_t writer) const {
    const auto found = by_writer_.find(writer);
    return found == by_writer_.end() ? nullptr : &found->second;
  }

  WriterMarks& Of(uint64_t writer, size_t partitions, Reservation& reservation) {
    constexpr size_t kEntryBytes =
        2 * (sizeof(writer) + sizeof(WriterMarks));  // The map is about half full.
    const auto [found, is_new] = by_writer_.try_emplace(writer, partitions);
    if (is_new)
      reservation.ForceGrow(static_cast<int64_t>(kEntryBytes + partitions * sizeof(uint64_t)));
    return found->second;
  }

 private:
  absl::flat_hash_map<uint64_t, WriterMarks> by_writer_;
};

}  // namespace embank
