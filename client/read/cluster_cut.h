#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include "client/routing/router.h"
#include "common/threads/periodic.h"

namespace embank::internal {

// A moment in some tables' histories. While this lives, the shards keep the tables readable as they
// were then, for any client that knows its ID.
class ClusterCut {
 public:
  struct Table {
    int64_t step = 0;
    int64_t stored_rows = 0;
    // The follower's earlier cuts since which every shard has tracked all changes, each with about
    // how many rows have been written.
    absl::flat_hash_map<uint64_t, int64_t> changed_since = {};
  };

  struct Options {
    uint64_t follower = 0;  // If not 0, the shards track the changes from now on under that name.
    bool live = false;      // They keep no old values, so rows read as they are at the time.
  };

  static absl::StatusOr<std::unique_ptr<ClusterCut>> Take(Router& router,
                                                          std::span<const TableEntry> tables,
                                                          Options options);
  ~ClusterCut() { End(); }

  ClusterCut(const ClusterCut&) = delete;
  ClusterCut& operator=(const ClusterCut&) = delete;

  uint64_t id() const { return id_; }
  const std::vector<Table>& tables() const { return tables_; }  // In the order given.

  // Neither fails. A shard that misses the first ends the cut by itself, and one that misses the
  // second keeps older changes for a while.
  void End();
  void Commit() const;  // The follower will not ask for changes from before this cut.

 private:
  enum class Word { kRenew, kEnd, kCommit };

  explicit ClusterCut(std::shared_ptr<const Cluster> cluster);

  void Tell(Word word) const;

  const std::shared_ptr<const Cluster> cluster_;
  const uint64_t id_;
  std::vector<Table> tables_;
  bool ended_ = false;
  std::optional<Periodic> renewer_;
};

// Positions in some of a table's partitions. See KeepCutRequest.Release.
struct ReadPositions {
  std::vector<uint32_t> partitions;  // Empty stands for all.
  uint64_t first = 0;
  uint64_t last = UINT64_MAX;
};

// What goes on at the shards beside a cut's reader.
enum class Writers { kNone, kBusy, kWaiting };

// Tells the shards which of a cut's rows will not be read again.
absl::StatusOr<Writers> ReleaseRows(Router& router, uint64_t cut, uint64_t table_id,
                                    std::span<const ReadPositions> read);

}  // namespace embank::internal
