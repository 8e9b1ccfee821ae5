#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "server/storage/stored_table.h"

namespace embank {

// What a write does to one table. By the time it is committed it has passed every check and has
// the memory for its new rows, so it can no longer be refused.
//
// A change skips any partition that has seen it, or a later write from the same writer. So it is
// safe to send again, also after it has failed midway.
class Change {
 public:
  explicit Change(std::shared_ptr<StoredTable> table) : table_(std::move(table)) {}
  virtual ~Change() = default;

  StoredTable& table() const { return *table_; }

  // Returns how many rows the change has removed, this time or when it first came. It may throw
  // std::bad_alloc.
  virtual int64_t Apply() = 0;

 private:
  const std::shared_ptr<StoredTable> table_;
};

}  // namespace embank
