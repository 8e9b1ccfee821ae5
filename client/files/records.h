// Moves whole records between a table and the blocks of a checkpoint.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "client/batch/table_state.h"
#include "client/routing/router.h"
#include "client/write/writer_pool.h"
#include "io/checkpoint/row_block.h"

namespace embank::internal {

// How many one exchange should carry. With `from_one_shard`, all may go to or come from the same.
size_t RecordsAtATime(const Router& router, const TableState& table, bool from_one_shard);

// Fills an empty block with `rows` of a dense table, from its first_id on. A `cut` of 0 is none.
absl::Status ReadDenseBlock(Router& router, TableState& table, uint64_t cut, size_t rows,
                            io::RowBlock& block);

// A frozen table's rows in their stored form, end to end. They fit in one request.
absl::StatusOr<std::vector<std::byte>> ReadAsStored(Router& router, TableState& table,
                                                    std::span<const int64_t> ids);

// Fills a staged table, or a mirror's.
class RecordWriter {
 public:
  // It passes over the rows that are not in `partitions`, unless that is empty.
  RecordWriter(Router& router, const TableEntry& table, std::span<const uint32_t> partitions,
               WriterPool& writers)
      : router_(router),
        table_(table, router.generation()),
        partitions_(partitions),
        writer_(writers) {
    table_.mirror = table.mirror;
  }

  absl::Status Write(const io::RowBlock& block);

  // The IDs are distinct, and each has a whole record.
  absl::Status Write(std::span<const int64_t> ids, InRows records);

  // Gives the rows [begin, end) their initial values.
  absl::Status Initialize(int64_t begin, int64_t end);

 private:
  // It writes the whole record of a row.
  using GetRecord = absl::FunctionRef<void(size_t row, std::byte* record)>;

  // Without `get`, the rows get their initial values.
  absl::Status Send(std::span<const int64_t> ids, size_t first_row, const GetRecord* get);

  Router& router_;
  TableState table_;
  const std::span<const uint32_t> partitions_;
  WriterPool::Lease writer_;
};

// Has the shards take the memory for a staged, growing table. `rows` goes by partition, and
// `partitions` is as above.
absl::Status MakeRoom(Router& router, const TableEntry& table, std::span<const int64_t> rows,
                      std::span<const uint32_t> partitions, bool tight);

// The note for a table that was sent more records than it could keep.
std::string LeavesOutRows(const std::string& table, int64_t rows);

}  // namespace embank::internal
