// The steps of synchronous groups, on one shard.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "common/threads/deadline.h"
#include "server/storage/stored_table.h"

namespace embank {

struct GroupRank {
  std::string group;
  uint32_t rank = 0;
  uint32_t world_size = 0;
  bool mean = false;
  uint64_t token = 0;  // Drawn anew each time the rank joins.

  uint64_t writer() const;  // The group's, in the marks.
};

// What one rank brings for some partitions.
struct GroupPart {
  struct Item {
    std::shared_ptr<StoredTable> table;
    uint64_t round = 0;
    int64_t step = 0;
    double lr = 0;
    std::vector<int64_t> ids = {};
    std::vector<const std::byte*> gradients = {};  // A finite row for each ID.
    std::vector<uint32_t> open = {};  // The partitions that have yet to apply it. Rounds sets it.
    uint64_t token = 0;               // Its rank's. Rounds sets this too.
  };

  GroupRank from;
  std::vector<uint32_t> partitions;  // In order. They are served here, and hold all the IDs.
  std::vector<Item> items;           // Each for another table.
  Deadline deadline;
  std::function<bool()> has_ended;  // Whether its call has.
  // Called once, from any thread. It keeps the gradients alive, and must neither wait nor throw.
  std::function<void(const absl::Status&)> answer;
};

// A partition applies a table's round once every rank has covered it, with their gradients combined
// in the order of the ranks. Until then the parts wait, on no thread. Thread-safe.
class Rounds {
 public:
  ~Rounds();

  // The caller shares the gate's lock. If this throws, the part will not be answered.
  void Add(GroupPart part);

  // Shuts out the parts that this rank has sent under another token.
  void Join(const GroupRank& rank);

  void DropEnded();
  void Cancel(uint32_t partition);  // The parts that wait for it, because it is moving.
  void CancelAll(const absl::Status& status);

 private:
  struct Tokens {
    uint64_t current = 0;
    uint64_t revoked = 0;
  };

  // For each rank, its items in one round.
  using Round = std::vector<std::vector<GroupPart::Item*>>;

  // These need mutex_.
  absl::StatusOr<Round> Gather(const GroupRank& from, const GroupPart::Item& item);
  void Answer(const absl::Status& status, absl::FunctionRef<bool(const GroupPart&)> which);
  void FailRound(const absl::Status& status, const GroupPart& part);
  absl::Status WhoIsMissing(const GroupPart& part);

  void ExpireUntilStopped();

  std::mutex mutex_;  // Guards all below, and is held while a round is applied.
  std::list<GroupPart> waiting_;
  std::map<std::pair<std::string, uint32_t>, Tokens> tokens_;  // By group and rank.
  Deadline next_expiry_ = Deadline::max();
  bool stopping_ = false;
  std::condition_variable wake_;
  std::thread timer_;  // Started with the first part.
};

}  // namespace embank
