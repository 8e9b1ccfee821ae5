#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include <absl/status/status.h>

#include "server/storage/stored_table.h"

namespace embank {

// What a write does to one table. By the time it is committed it has passed every check and has
// reserved what it needs, so it can no longer be refused.
//
// A change skips any partition that has seen it, or a later write from the same writer. So it is
// safe to send again, also after it has failed midway.
class Change {
 public:
  explicit Change(std::shared_ptr<StoredTable> table) : table_(std::move(table)) {}
  virtual ~Change() = default;

  StoredTable& table() const { return *table_; }

  // Sets aside the memory for the rows that it will add, or fails with RESOURCE_EXHAUSTED, and lets
  // snapshots keep the rows that it will change, or fails with FAILED_PRECONDITION. It changes no
  // row, so a request that first reserves for all its tables is refused whole or not at all.
  virtual absl::Status Reserve() { return absl::OkStatus(); }

  // Returns how many rows the change has removed, this time or when it first came. It may throw
  // std::bad_alloc.
  virtual int64_t Apply() = 0;

 private:
  const std::shared_ptr<StoredTable> table_;
};

}  // namespace embank
