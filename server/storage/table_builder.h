#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <absl/base/thread_annotations.h>

#include "common/model/layout.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/storage/stored_table.h"

namespace embank {

// Allocates one shard's share of a new table, and initializes it on all cores in the background.
// Thread-safe.
class TableBuilder {
 public:
  // `member` is this shard's index in `layout`.
  TableBuilder(const TableSpec& spec, const Layout& layout, uint32_t member, TableMemory memory,
               const TableExtras& extras = {});
  // For a table that is whole already.
  TableBuilder(std::shared_ptr<StoredTable> table, TableMemory memory)
      : memory_(std::move(memory)), table_(std::move(table)), outcome_(Outcome::Done()) {}
  ~TableBuilder();  // Stops the work.

  // Its progress is the number of rows initialized.
  Outcome Wait(Deadline deadline);

  // Null until the table is whole.
  std::shared_ptr<StoredTable> table();
  // Null if it got no memory. Its rows must be left alone until the work is done.
  StoredTable* allocated() const { return table_.get(); }

 private:
  struct Chunk {
    uint32_t partition;
    int64_t begin;
    int64_t end;
  };

  absl::Status Start(const TableSpec& spec, const Layout& layout, uint32_t member,
                     const TableExtras& extras);
  absl::Status CheckAvailable(int64_t bytes) const;
  void Work();

  const TableMemory memory_;
  std::string need_;  // How each error starts.
  std::shared_ptr<StoredTable> table_;
  int64_t rows_ = 0;  // To be initialized.
  std::vector<Chunk> chunks_;
  std::atomic<size_t> next_chunk_ = 0;

  Mutex mutex_;
  CondVar done_;
  Outcome outcome_ ABSL_GUARDED_BY(mutex_);

  std::vector<std::thread> threads_;
};

}  // namespace embank
