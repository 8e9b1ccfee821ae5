// What a shard keeps under --data-dir. docs/cluster.md has the format.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include <absl/status/statusor.h>

#include "common/base/descriptor.h"
#include "server/cluster/shard.h"
#include "server/restart/saved_copy_state.h"

namespace embank {

// It holds which cluster the shard is in, always, and the shard's rows only between a planned stop
// and the next start.
class DataDirectory {
 public:
  // Creates it if need be, and keeps other shards out of it.
  static absl::StatusOr<DataDirectory> Open(const std::filesystem::path& path);

  // The shard that was saved here, or else a blank one. It changes no file. With two copies, it
  // also gives what was saved beside the rows.
  absl::StatusOr<std::unique_ptr<Shard>> LoadShard(ShardOptions options,
                                                   std::optional<SavedCopyState>& copies) const;

  // Durably removes the saved rows, so that a crash cannot bring them back once they are old.
  absl::Status ForgetRows(const Shard& shard) const;

  // The shard has halted.
  absl::Status Save(const Shard& shard, const std::optional<SavedCopyState>& copies) const;

 private:
  DataDirectory(std::filesystem::path path, Descriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::filesystem::path path_;
  Descriptor lock_;
};

}  // namespace embank
