#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include <absl/status/statusor.h>
#include <embank/files.h>

namespace embank {
namespace internal {
class MirrorState;
}  // namespace internal

// Keeps a frozen copy of a table fresh in another cluster, from Table::MirrorTo. It has connections
// of its own, and follows the table's name through restores. Cheap to copy and safe across threads.
class Mirror {
 public:
  // The first sends every row, and the table appears once it is whole. Each later one sends what
  // has changed, and returns how many rows it wrote or removed. After a failure it can be called
  // again. It does not wait for the source client's background writes.
  absl::StatusOr<int64_t> Sync(const Progress& progress = {}) const;

  // Whether a newer mirror has the copy now. Every Sync is then FAILED_PRECONDITION.
  bool was_taken_over() const;

 private:
  friend class Table;
  explicit Mirror(std::shared_ptr<internal::MirrorState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::MirrorState> state_;
};

}  // namespace embank
