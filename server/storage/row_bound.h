#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/model/row_shares.h"
#include "server/storage/age_order.h"
#include "server/storage/row_index.h"

namespace embank {

// Chooses the rows that a growing table removes to stay within max_rows. Each call needs the lock
// of the partitions that it names, except `removed`.
class RowBound {
 public:
  // `maps` goes by partition.
  RowBound(RowShares shares, std::span<const KeyMap> maps, Reservation& reservation);

  // As in AgeOrder.
  void Enter(uint32_t partition, const KeyMap::Entry& entry);
  void Leave(uint32_t partition, const KeyMap::Entry& entry) {
    if (orders_[partition]) orders_[partition]->Leave(entry);
  }
  // For a partition that has got another map.
  void Forget(uint32_t partition) { orders_[partition].reset(); }

  // Gives `remove` the rows that must go. It returns false if it has left them.
  void Displace(const Arrivals& arrivals, absl::FunctionRef<bool(Keys)> remove);

  int64_t removed(uint32_t partition) const { return removed_[partition]; }
  void SetRemoved(uint32_t partition, int64_t rows) { removed_[partition] = rows; }

 private:
  void Choose(const Arrivals& arrivals, std::vector<int64_t>& ids,
              std::vector<uint32_t>& partitions);

  const RowShares shares_;
  const std::span<const KeyMap> maps_;
  Reservation& reservation_;
  std::vector<std::unique_ptr<AgeOrder>> orders_;  // Null while a partition is far from full.
  std::vector<std::atomic<int64_t>> removed_;
};

}  // namespace embank
