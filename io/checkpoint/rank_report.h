// What each rank of a save tells rank 0 about the files that it has written.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "io/checkpoint/manifest.h"

namespace embank::io {

// A rank's share of a table. The lists are as in SavedTable.
struct WrittenShare {
  std::string table;
  bool incremental = false;
  int64_t first_row = 0;
  std::vector<SavedFile> files = {};
  std::vector<SavedFile> ids = {};
  std::vector<SavedFile> removed = {};
};

struct RankReport {
  uint64_t save = 0;
  int64_t rank = 0;
  std::vector<WrittenShare> shares = {};
};

std::string ComposeReport(const RankReport& report);

// Gives `tables` the files in the composed `reports`. It fails unless those are of the ranks of
// `save` in order, and add up to these tables.
absl::Status MergeReports(uint64_t save, const std::vector<std::string>& reports,
                          std::vector<SavedTable>& tables);

}  // namespace embank::io
