#pragma once

#include <cstdint>
#include <vector>

#include <absl/status/status.h>
#include <embank/table.h>

#include "client/batch/table_state.h"
#include "client/files/progress_meter.h"
#include "client/read/scan_call.h"
#include "client/routing/router.h"
#include "io/checkpoint/writer.h"

namespace embank::internal {

// One of `count` equal parts of a table. There are no more than it has partitions.
struct RankShare {
  int64_t index = 0;
  int64_t count = 1;
};

// Reads a rank's share of one table from the shards, for a save.
class ShareReader {
 public:
  struct Options {
    ReadAt at = {};
    RankShare share = {};
    bool gives_way = false;  // It pauses between blocks while trainers are at work.
  };

  ShareReader(Router& router, const TableEntry& table, Options options, ProgressMeter& meter);

  // It refers to this reader.
  io::RecordSource Source();

 private:
  bool IsScanned() const { return table_.entry.spec.grow || options_.at.since != 0; }
  int64_t FirstRowOf(int64_t share) const;  // Of a dense table that is read whole.
  ScanPlace FirstPlace() const;

  absl::Status Fill(io::RowBlock& block);
  absl::Status ScanInto(io::RowBlock& block);
  absl::Status ListRemoved(std::vector<int64_t>& ids);
  // Lets the shards forget what has been read, and then pauses if it gives way.
  absl::Status Release(int64_t next_row, Deadline began);

  Router& router_;
  TableState table_;
  const Options options_;
  ProgressMeter& meter_;
  const uint32_t partitions_;
  ScanPlace rows_;
  ScanPlace removed_;
};

}  // namespace embank::internal
