#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "io/base/folder.h"
#include "io/checkpoint/directory.h"
#include "io/checkpoint/manifest.h"
#include "io/checkpoint/row_block.h"

namespace embank::io {

// One of `count` readers, which divide a table's files among them.
struct FileShare {
  int64_t index = 0;
  int64_t count = 1;
};

// Reads a checkpoint with its parents. Whatever is damaged is DATA_LOSS, with the name of the file.
class CheckpointReader {
 public:
  // Checks each manifest of the chain, and that every file is there with its size. Where there are
  // locks, it keeps saves and pruning out of the folder while it lives.
  static absl::StatusOr<CheckpointReader> Open(const Folder& folder);
  // The same without a lock, so that it fails no save. A save may make it fail.
  static absl::StatusOr<CheckpointReader> Peek(const Folder& folder);

  // Readers of the same checkpoint have the same manifest().checksum.
  const Manifest& manifest() const { return *chain_[0].manifest; }
  const std::vector<Link>& chain() const { return chain_; }  // Itself, its parent, and so on.

  absl::StatusOr<std::string> ReadExtra() const;

  // Over all the shares, `visit` sees each of the table's live rows once, with its newest record,
  // in no particular order. `table` is one of manifest()'s. A file is checked whole before its rows
  // are seen, and no block is empty. `advance` gets the size of each file that has been dealt with.
  //
  // A delta takes memory: a bit for each row of a dense table, or a set of the chain's changed
  // keys.
  using Visit = absl::FunctionRef<absl::Status(const RowBlock&)>;
  using Advance = absl::FunctionRef<absl::Status(int64_t bytes)>;
  absl::Status ForEachBlock(const SavedTable& table, FileShare share, Visit visit) const;
  absl::Status ForEachBlock(const SavedTable& table, FileShare share, Visit visit,
                            Advance advance) const;

  // The sum of what `advance` will get.
  int64_t BytesToRead(const SavedTable& table, FileShare share = {}) const;

 private:
  // A table's versions, one for each link from the newest on, down to a whole one.
  struct History {
    size_t first_turn = 0;  // So that tables with one file each go to different shares.
    std::vector<const SavedTable*> versions;
  };

  explicit CheckpointReader(std::vector<Link> chain);

  std::unique_ptr<FolderLock> lock_;
  std::vector<Link> chain_;
  absl::flat_hash_map<std::string, History> histories_;
};

// It needs only the manifest and that one file.
absl::StatusOr<std::string> ReadExtraOf(const Folder& folder);

}  // namespace embank::io
