// What the tests of the commit point and of groups share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "common/threads/mutex.h"
#include "server/storage/stored_table.h"
#include "server/writes/committer.h"
#include "tests/support/matchers.h"

namespace embank::test {

// A growing table of one column in four partitions. Its rows start at 0, and SGD trains them.
inline std::shared_ptr<StoredTable> MakeColumnTable(MemoryBudget& budget) {
  const TableSpec spec{"t", 1000, 1, DType::kFloat32, Constant{0}, SGD{1}, 0, true};
  return Must(StoredTable::Allocate(spec, Partitioner(4), std::vector<uint32_t>{0, 1, 2, 3},
                                    {HostDevice(), budget, [] { return int64_t{1} << 36; }}));
}

inline std::vector<float> ColumnOf(const StoredTable& table, const std::vector<int64_t>& ids) {
  std::vector<float> values(ids.size());
  table.Lookup(Must(table.Select(ids)), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

// Holds back every write of a committer, as a wait for a replica would. Thread-safe.
class HeldWrites {
 public:
  Committer::Approver approver() {
    return [this](const Write& /*write*/, std::function<void(const absl::Status&)> proceed) {
      MutexLock lock(mutex_);
      held_.push_back(std::move(proceed));
    };
  }

  size_t size() {
    MutexLock lock(mutex_);
    return held_.size();
  }

  // Lets the oldest write go on. Returns whether there was one.
  bool Release(const absl::Status& approval = absl::OkStatus()) {
    MutexLock lock(mutex_);
    if (held_.empty()) return false;
    const std::function<void(const absl::Status&)> proceed = std::move(held_.front());
    held_.pop_front();
    lock.Unlock();
    proceed(approval);
    return true;
  }

 private:
  Mutex mutex_;
  std::deque<std::function<void(const absl::Status&)>> held_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank::test
