// A checkpoint's manifest.json. docs/checkpoints.md specifies it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

namespace embank::io {

inline constexpr int64_t kCheckpointVersion = 1;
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
  std::vector<SavedFile> files = {};  // A dense table's are in the order of their rows.

  int64_t stored_rows() const;
};

struct Manifest {
  int64_t saved_at_ns = 0;  // Since 1970.
  std::vector<SavedTable> tables;
  SavedFile extra;
  std::vector<std::string> shards = {};  // The addresses that it was saved from.
  std::string folder_checksum = {};      // Of the name that it was saved under.

  std::vector<const SavedFile*> files() const;
};

std::string Compose(const Manifest& manifest);

// FAILED_PRECONDITION for a newer version, and DATA_LOSS for anything else that is wrong.
absl::StatusOr<Manifest> ParseManifest(std::string_view text);

// Whether embank wrote `text`, though it may be damaged.
bool IsOwnManifest(std::string_view text);

// Makes a manifest's own checksum right. Only tests and fuzzers need it apart from Compose.
void Seal(std::string& text);

}  // namespace embank::io
