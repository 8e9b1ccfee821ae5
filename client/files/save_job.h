#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/files.h>

#include "client/connection/connection.h"
#include "client/files/ranks.h"
#include "client/read/cluster_cut.h"
#include "io/checkpoint/writer.h"

namespace embank::internal {

// One rank's part in one save.
class SaveJob {
 public:
  enum class Mode { kForeground, kBackground };

  // Settles which tables are saved. For a background or an incremental save, it also marks the
  // moment that the checkpoint is to hold. It reads and writes no file.
  static absl::StatusOr<std::unique_ptr<SaveJob>> Begin(Connection& connection,
                                                        const std::filesystem::path& directory,
                                                        const SaveOptions& options, Mode mode);

  // The rest, on any thread. It no longer needs the connection.
  absl::Status Finish();

 private:
  // A table's rows go whole, or those written since a cut.
  struct Extent {
    uint64_t since = 0;
    int64_t rows = 0;  // About.
  };

  SaveJob(std::shared_ptr<Router> router, Ranks ranks, io::Folder folder, SaveOptions options,
          Mode mode);

  // These three run on rank 0.
  absl::Status MarkMoment(Connection& connection, RankNote& note);
  absl::Status ClaimFolder(RankNote& note);
  absl::Status Commit(const std::vector<RankNote>& reports, const std::vector<Extent>& extents);

  absl::Status WriteShares(const std::string& ticket, const std::vector<Extent>& extents,
                           RankNote& note);

  const std::shared_ptr<Router> router_;
  const Ranks ranks_;
  const io::Folder folder_;
  SaveOptions options_;
  std::string extra_;  // A background save's copy.
  const Mode mode_;

  std::vector<TableReport> tables_;
  uint64_t cut_id_ = 0;
  std::unique_ptr<ClusterCut> cut_;  // On rank 0.
  std::unique_ptr<io::CheckpointWriter> writer_;
};

}  // namespace embank::internal
