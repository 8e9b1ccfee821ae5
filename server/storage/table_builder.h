#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "common/model/layout.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "server/storage/stored_table.h"

namespace embank {

// Allocates one shard's share of a new table, and initializes it on all cores in the background.
// Thread-safe.
class TableBuilder {
 public:
  // `member` is this shard's index in `layout`.
  TableBuilder(const TableSpec& spec, const Layout& layout, uint32_t member, TableMemory memory);
  // For a table that is whole already.
  TableBuilder(std::shared_ptr<StoredTable> table, TableMemory memory)
      : memory_(std::move(memory)), table_(std::move(table)), outcome_(Outcome::Done()) {}
  ~TableBuilder();  // Stops the work.

  // Its progress is the number of rows initialized.
  Outcome Wait(Deadline deadline);

  // Null until the table is whole.
  std::shared_ptr<StoredTable> table();

 private:
  struct Chunk {
    uint32_t partition;
    int64_t begin;
    int64_t end;
  };

  absl::Status Start(const TableSpec& spec, const Layout& layout, uint32_t member);
  absl::Status CheckAvailable(int64_t bytes) const;
  void Work();

  const TableMemory memory_;
  std::string need_;  // How each error starts.
  std::shared_ptr<StoredTable> table_;
  std::vector<Chunk> chunks_;
  std::atomic<size_t> next_chunk_ = 0;

  std::mutex mutex_;  // Guards outcome_.
  std::condition_variable done_;
  Outcome outcome_;

  std::vector<std::thread> threads_;
};

}  // namespace embank
