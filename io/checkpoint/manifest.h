// A checkpoint's manifest.json. docs/checkpoint-format.md specifies it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

namespace embank::io {

inline constexpr int64_t kNewestCheckpointVersion = 3;
inline constexpr char kCheckpointFormat[] = "embank-checkpoint";
inline constexpr char kManifestName[] = "manifest.json";
inline constexpr int64_t kMostDataFileBytes = int64_t{40} << 20;

struct SavedFile {
  std::string name;
  int64_t bytes = 0;
  std::string checksum = {};
  int64_t rows = 0;
};

struct SavedTable {
  TableSpec spec;   // Resolved.
  uint64_t id = 0;  // In the cluster that it was saved from.
  int64_t step = 0;
  std::vector<SavedFile> files = {};  // A whole dense table's are in the order of their rows.
  uint64_t cut = 0;  // That a later save may ask for the changes since; 0 for none.

  // A delta: `files` has only the rows written since the parent. The rest is for a delta alone.
  bool incremental = false;
  int64_t live_rows = 0;                // Of a growing table, with its parents' rows.
  std::vector<SavedFile> ids = {};      // For each of `files`, the IDs of its rows.
  std::vector<SavedFile> removed = {};  // Keys. One that is also in `ids` counts as written.

  uint64_t mirror = 0;  // The token of the mirror that kept it, if any.

  int64_t stored_rows() const;  // That a restore gives it.

  // In this checkpoint's own files.
  int64_t written_rows() const;
  int64_t removed_rows() const;
  int64_t bytes() const;
};

struct ParentName {
  std::string folder;    // Beside the child, when that was saved. Empty if it is not UTF-8.
  std::string checksum;  // Its Manifest::checksum.
};

struct Manifest {
  int64_t saved_at_ns = 0;  // Since 1970.
  std::vector<SavedTable> tables;
  SavedFile extra;
  std::vector<std::string> shards = {};   // The addresses that it was saved from.
  std::string folder_checksum = {};       // Of the name that it was saved under.
  bool keep_last = false;                 // It was saved with that option, and may be pruned.
  std::optional<ParentName> parent = {};  // Exactly if a table is a delta.
  std::string checksum = {};              // Of its text. ParseManifest sets it; Compose ignores it.

  int64_t version() const;  // The oldest that has all it needs.
  std::vector<const SavedFile*> files() const;
  int64_t bytes() const;  // Of those files.
  bool has_cuts() const;  // Only such a checkpoint can have children.
  bool has_deltas() const;
};

// Whether a manifest may hold `name` as that of a file or a folder.
bool IsPlainName(const std::string& name);

std::string Compose(const Manifest& manifest);

// The text by which serving shards know a checkpoint. For a full one it is what release 0.1.0
// composes from it, so that shards of both releases can serve it together.
std::string ComposeIdentity(const Manifest& manifest);

// FAILED_PRECONDITION for a newer version, and DATA_LOSS for anything else that is wrong.
absl::StatusOr<Manifest> ParseManifest(std::string_view text);

// Whether embank wrote `text`, though it may be damaged.
bool IsOwnManifest(std::string_view text);

// Makes a manifest's own checksum right. Only tests and fuzzers need it apart from Compose.
void Seal(std::string& text);

}  // namespace embank::io
