#pragma once

#include <cstdint>

#include <absl/status/statusor.h>

#include "client/batch/table_state.h"
#include "client/files/progress_meter.h"
#include "client/read/scan_call.h"
#include "client/routing/router.h"
#include "client/write/writer_pool.h"
#include "common/rows/codec.h"

namespace embank::internal {

// What one sync of a mirror reads and writes. Each step returns how many rows it changed.
//
// It reads under a live cut, which tells which rows have changed but keeps no old values, and so
// costs the trainers nothing. A row that is written meanwhile is sent again by the next sync.
class MirrorPass {
 public:
  // The target's entry has the mirror's token.
  MirrorPass(Router& from, const TableEntry& source, Router& to, const TableEntry& target,
             WriterPool& writers);

  // Removes the keys that have gone since `at.since`, and are not back.
  absl::StatusOr<int64_t> SendRemovals(ReadAt at);

  // In a growing table, the rows count as written in `pass`.
  absl::StatusOr<int64_t> SendRows(ReadAt at, int64_t pass, ProgressMeter& meter);

  // After all rows have been sent as `pass`, removes those that were not.
  absl::StatusOr<int64_t> RemoveOthers(int64_t pass, int64_t stored_rows);

 private:
  // Gives `send` all that a scan of the source finds.
  absl::Status ScanAll(const ScanOptions& options,
                       absl::FunctionRef<absl::Status(std::span<const int64_t>, InRows)> send);

  Router& from_;
  const TableState source_;
  Router& to_;
  TableState target_;
  WriterPool& writers_;
};

}  // namespace embank::internal
