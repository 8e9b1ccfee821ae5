// The options of the calls that read and write files. docs/checkpoints.md and docs/vectors.md have
// the formats.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>
#include <embank/file_system.h>
#include <embank/table_spec.h>

namespace embank {

// Told now and then, on the calling thread, how much of a long call's work is done.
using Progress = std::function<void(int64_t done, int64_t total)>;

// Told, on the calling thread, what a call has done beyond the obvious, such as dropping a
// table. By default a note goes to stderr.
using Notes = std::function<void(const std::string& note)>;

// The ranks that share the files of one save or restore. Each makes the same call, on a client of
// its own, and must see the same folder. All succeed, or all fail.
struct Parallel {
  int64_t rank = 0;
  int64_t world_size = 1;
  // Returns every rank's message, in order of rank. SaveAsync calls it on another thread.
  std::function<absl::StatusOr<std::vector<std::string>>(const std::string& message)> all_gather =
      {};
};

struct SaveOptions {
  std::string_view extra = {};  // The trainer's own state. Restore returns it.
  std::optional<std::vector<std::string>> tables = {};  // By default all.
  // Afterwards, removes all but this many of the newest checkpoints beside it that have the same
  // tables' names, and were saved with keep_last too. Those that the others build on stay.
  std::optional<int64_t> keep_last = {};
  Progress progress = {};
  // Writes only what has changed since the last incremental save beside it. The first is whole.
  bool incremental = false;
  std::optional<Parallel> parallel = {};  // Rank 0's `extra` is saved.
  std::shared_ptr<FileSystem> file_system = {};
};

// One of a checkpoint's tables, to be restored.
struct TableChoice {
  std::string saved;      // Its name in the checkpoint.
  std::string name = {};  // Its name in the cluster, by default the same.
  // The settings that it is to have, by default those saved; their name does not count. They may
  // give it more rows, which start with their initial values. Its dtype and its kind of optimizer
  // can change only with `weights_only`.
  std::optional<TableSpec> into = {};
};

struct RestoreOptions {
  Progress progress = {};
  std::optional<std::vector<TableChoice>> tables = {};  // By default all.
  bool weights_only = false;  // The optimizer's state and the step start afresh.
  // After shards were lost, keeps the others' rows and fills only the lost partitions.
  bool lost_only = false;
  std::optional<Parallel> parallel = {};
  std::shared_ptr<FileSystem> file_system = {};
  Notes on_note = {};
};

// The newest complete checkpoint among `directory` and the folders in it, if there is one. A note
// names each damaged one that it passes over.
absl::StatusOr<std::optional<std::filesystem::path>> LatestCheckpoint(
    const std::filesystem::path& directory);
absl::StatusOr<std::optional<std::filesystem::path>> LatestCheckpoint(
    const std::filesystem::path& directory, const std::shared_ptr<FileSystem>& file_system,
    const Notes& on_note = {});

struct CheckpointTable {
  TableSpec spec;
  int64_t step = 0;
  int64_t stored_rows = 0;   // That a restore gives it.
  int64_t written_rows = 0;  // In this checkpoint's own files, as are the next two.
  int64_t removed_rows = 0;
  int64_t bytes = 0;
  bool incremental = false;  // Its other rows are in the checkpoint's parents.
};

// One folder of a chain.
struct CheckpointLink {
  std::string path;
  int64_t saved_at_ns = 0;  // Since 1970.
  int64_t bytes = 0;
};

struct CheckpointInfo {
  int64_t version = 0;  // Of its format.
  std::vector<CheckpointTable> tables;
  int64_t extra_bytes = 0;
  std::vector<CheckpointLink> chain;  // Itself, then its parent, and so on.
};

struct InspectOptions {
  bool verify = false;  // Reads every byte that a restore would, and checks it.
  Progress progress = {};
  std::shared_ptr<FileSystem> file_system = {};
};

// These two need no cluster, and take no lock. A checkpoint that is damaged, or lacks a parent, is
// DATA_LOSS. ReadExtra needs no rows and no parent.
absl::StatusOr<CheckpointInfo> InspectCheckpoint(const std::filesystem::path& directory,
                                                 const InspectOptions& options = {});
absl::StatusOr<std::string> ReadExtra(const std::filesystem::path& directory,
                                      const std::shared_ptr<FileSystem>& file_system = {});

struct ImportOptions {
  std::string tensor = {};    // Of safetensors or their index. Needed if several could be a table.
  int64_t reserved_rows = 0;  // Rows of zeros before the file's, for padding and unknown IDs.
  DType dtype = DType::kFloat32;
  Optimizer optimizer = Adagrad{};
  bool grow = false;
  bool replace = false;  // Drops a table of that name, once the new one is whole.
  // Gets the word of each of the file's rows in turn, if it has words. They need not be UTF-8.
  std::function<absl::Status(std::string_view)> on_word = {};
  Progress progress = {};
  std::shared_ptr<FileSystem> file_system = {};
  // Of a text file: whether its first line is a header and no row, and whether its first column is
  // words and no weights. By default the content tells, and an ambiguous file is refused.
  std::optional<bool> header = {};
  std::optional<bool> has_words = {};
  bool words_are_ids = false;  // The table then takes any key, and `on_word` is not called.
};

// Rows to import that are in no file.
struct ImportSource {
  struct Batch {
    absl::Span<const float> values = {};  // Whole rows.
    absl::Span<const int64_t> ids = {};   // One for each row, if the source has IDs.
  };

  int64_t rows = 0;
  int64_t dim = 0;
  bool has_ids = false;  // The table then takes any key.
  // Gives the rows in turn, and then an empty batch. A batch must last until the next call.
  std::function<absl::StatusOr<Batch>()> next = {};
};

enum class FileFormat { kNpy, kSafetensors, kWord2VecText, kWord2VecBinary, kGlove };

// From "npy", "safetensors", "word2vec", "word2vec-binary" or "glove".
absl::StatusOr<FileFormat> ParseFileFormat(const std::string& name);

struct ExportOptions {
  std::optional<FileFormat> format = {};  // By default the path's extension tells.
  // Gives a word for each row in turn, and then nothing. By default a row's word is its ID.
  std::function<absl::StatusOr<std::optional<std::string>>()> next_word = {};
  int64_t reserved_rows = 0;  // Leaves out this many first rows.
  bool stored_only =
      false;  // Only the rows that are stored, with their IDs. Implied where any key is a row.
  Progress progress = {};
  std::shared_ptr<FileSystem> file_system = {};
  DType dtype = DType::kFloat32;  // .safetensors takes them all, and .npy also float16.
};

// If the system refused to read or write a file, its errno; otherwise 0.
int FileErrorNumber(const absl::Status& status);
absl::Status WithFileErrorNumber(absl::Status status, int number);  // For a FileSystem's errors.

}  // namespace embank
