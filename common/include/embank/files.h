// The options of the calls that read and write files. docs/checkpoints.md and docs/vectors.md have
// the formats.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

namespace embank {

// Told now and then, on the calling thread, how much of a long call's work is done.
using Progress = std::function<void(int64_t done, int64_t total)>;

struct SaveOptions {
  std::string_view extra = {};  // The trainer's own state. Restore returns it.
  std::optional<std::vector<std::string>> tables = {};  // By default all.
  // Afterwards, removes all but this many of the newest checkpoints beside it that have the same
  // tables' names.
  std::optional<int64_t> keep_last = {};
  Progress progress = {};
};

struct RestoreOptions {
  Progress progress = {};
};

// The newest complete checkpoint among `directory` and the folders in it, if there is one.
absl::StatusOr<std::optional<std::filesystem::path>> LatestCheckpoint(
    const std::filesystem::path& directory);

struct ImportOptions {
  std::string tensor = {};    // Of a safetensors file. Needed if several could be a table.
  int64_t reserved_rows = 0;  // Rows of zeros before the file's, for padding and unknown IDs.
  DType dtype = DType::kFloat32;
  Optimizer optimizer = Adagrad{};
  bool grow = false;
  bool replace = false;  // Drops a table of that name, once the new one is whole.
  // Gets the word of each of the file's rows in turn, if it has words. They need not be UTF-8.
  std::function<absl::Status(std::string_view)> on_word = {};
  Progress progress = {};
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
};

// If the system refused to read or write a file, its errno; otherwise 0.
int FileErrorNumber(const absl::Status& status);

}  // namespace embank
