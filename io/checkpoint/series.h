// The checkpoints that a job saves side by side: which one to build on, and which ones to remove.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "io/base/folder.h"
#include "io/checkpoint/manifest.h"

namespace embank::io {

inline constexpr size_t kLongestChain = 32;  // With the full checkpoint that it starts from.

// Saves with keep_last and those without build only on their own kind, so that one like "best" can
// be saved over, and holds on to none that is due to be pruned.
enum class Series { kPruned, kKept };

struct TableToSave {
  TableSpec spec;
  uint64_t id = 0;  // In the cluster.
};

struct ParentChoice {
  std::optional<ParentName> parent;  // None if the save is to be full.
  // For each table, the cut to ask the shards for the changes since. With 0 the table goes whole.
  std::vector<uint64_t> since;
};

// Picks the newest complete checkpoint beside `folder` that has cuts, the same tables' names and
// series. It picks none once the chain is long, or its deltas are as large as a full checkpoint. It
// reads only manifests, and `folder` need not exist.
absl::StatusOr<ParentChoice> ChooseParent(const Folder& folder,
                                          const std::vector<TableToSave>& tables, Series series);

// The same for all the folders beside `folder`, in every process, and never 0.
absl::StatusOr<uint64_t> SeriesName(const Folder& folder, Series series);

// FAILED_PRECONDITION if a complete checkpoint beside `folder` builds on `manifest`, and no copy of
// that would be left for it.
absl::Status CheckHasNoChildren(const Folder& folder, const Manifest& manifest);

// See SaveOptions::keep_last. `folder` has just been saved as `manifest`, and always stays.
absl::Status Prune(const Folder& folder, const Manifest& manifest, int64_t keep_last);

}  // namespace embank::io
