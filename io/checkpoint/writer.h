// Writes a checkpoint, on one rank or several:
//
//   rank 0: Begin, and send ticket() to the others     the others: Join
//   all: WriteTable for each share of a table, then Finish, and send the result to rank 0
//   rank 0: Commit
//
// Whatever befalls it, the folder holds the checkpoint that it had or a newer one, whole.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "io/base/folder.h"
#include "io/checkpoint/manifest.h"
#include "io/checkpoint/row_block.h"

namespace embank::io {

struct SaveStart {
  std::string_view extra = {};
  std::vector<std::string> shards = {};   // Their addresses.
  bool keep_last = false;                 // Lets Prune remove it later.
  std::optional<ParentName> parent = {};  // From ChooseParent. It is dropped if no table needs it.
  int64_t world_size = 1;
};

// One rank's share of one table. Its functions are called on the thread of WriteTable.
struct RecordSource {
  TableSpec spec;
  bool incremental = false;  // A delta. All ranks must agree.
  int64_t first_row = 0;     // Of a whole dense table. The shares must hold each row once.
  // Puts the next rows in an empty block, up to its capacity, and none at the share's end. A whole
  // dense table's follow each other from the block's first_id; all others have IDs.
  std::function<absl::Status(RowBlock&)> fill = {};
  // Optional, for a growing table's delta, and called after the last row. Puts any number of
  // removed keys in an empty vector, and none at the end.
  std::function<absl::Status(std::vector<int64_t>&)> removed = {};
};

// One that is destroyed removes its files: on rank 0 all ranks', unless it has committed or may
// have; on another rank its own, unless it has finished. After an error, destroy it. It may move
// between threads.
class CheckpointWriter {
 public:
  // Makes and claims the folder, frees what killed saves left there, and writes `extra`. It refuses
  // a folder with a manifest that is not for it to replace, or that other checkpoints build on.
  static absl::StatusOr<std::unique_ptr<CheckpointWriter>> Begin(const Folder& folder,
                                                                 const SaveStart& start);

  // FAILED_PRECONDITION if this rank's `folder` is not the one that rank 0 has claimed.
  static absl::StatusOr<std::unique_ptr<CheckpointWriter>> Join(const Folder& folder,
                                                                const std::string& ticket,
                                                                int64_t rank);

  ~CheckpointWriter();

  std::string ticket() const;

  // A rank may leave a table out, or write several shares of it.
  absl::Status WriteTable(const RecordSource& source);

  // Makes this rank's files durable, and describes them for Commit.
  absl::StatusOr<std::string> Finish();

  // On rank 0, with what each rank's Finish gave, in order of rank. Of `tables` it wants the spec,
  // id, step, cut, incremental and live_rows, and fills in the files. It checks that it sees them
  // all. FAILED_PRECONDITION if another save has taken the folder over. It unlocks the folder.
  absl::StatusOr<Manifest> Commit(const std::vector<std::string>& reports,
                                  std::vector<SavedTable> tables);

 private:
  struct State;

  explicit CheckpointWriter(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace embank::io
