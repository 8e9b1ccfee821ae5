#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "server/storage/stored_table.h"

namespace embank {

// What has changed in a table between two cuts: a bit for each position that was written, and the
// keys that were removed. In a growing table a bit stands for a run of positions, so about one in
// 16 of the written rows brings another along. If it runs out of room it gives up, and says so.
//
// Its memory counts as the table's. Once it is closed it does not change, and is thread-safe.
class ChangeLog final : public Tracker {
 public:
  // The gate must be closed.
  explicit ChangeLog(std::shared_ptr<StoredTable> table);
  ~ChangeLog() override;

  ChangeLog(const ChangeLog&) = delete;
  ChangeLog& operator=(const ChangeLog&) = delete;

  void Close() { table_->stripes().Remove(*this); }

  // False if it has given up, or if the table's partitions have changed since it began.
  bool is_complete() const { return !gave_up_ && tenure_ == table_->tenure(); }
  int64_t bits_set() const { return bits_set_; }

  bool Has(uint32_t partition, uint64_t position) const;
  // Appends the parts of `within` that it has, in order.
  void AppendRanges(uint32_t partition, PositionRange within,
                    std::vector<PositionRange>& out) const;
  // They may repeat. One that is stored again counts as written too.
  std::span<const int64_t> removed(uint32_t partition) const;

  void NoteWritten(Keys keys) override;
  void NoteRemoved(Keys keys) override;

 private:
  struct Changes {
    std::vector<uint64_t> words;
    std::vector<int64_t> removed = {};
  };

  bool Take(int64_t bytes);  // Gives up if they do not fit.

  const std::shared_ptr<StoredTable> table_;
  const int64_t tenure_;
  const int shift_;                                   // From a position to its bit.
  std::vector<std::unique_ptr<Changes>> partitions_;  // Each is guarded by its stripe's lock.
  std::atomic<int64_t> removals_left_;
  std::atomic<int64_t> bytes_ = 0;
  std::atomic<int64_t> bits_set_ = 0;
  std::atomic<bool> gave_up_ = false;
};

}  // namespace embank
