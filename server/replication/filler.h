#pragma once

#include <thread>

#include "server/net/peers.h"
#include "server/replication/primary.h"
#include "server/replication/shared_node.h"

namespace embank {

// A primary's side of its joins, one after another on a thread of its own, until the node halts.
// When the shard has given copies away and all is calm, it also frees the memory between its rows.
class Filler {
 public:
  Filler(SharedNode& node, Primary& primary, Peers& peers)
      : node_(node), primary_(primary), peers_(peers), thread_([this] { Run(); }) {}

 private:
  void Run();
  absl::Status Copy(const failover::Fill& fill, const Tables& tables, const Member& joiner);
  absl::StatusOr<uint64_t> Pause(const failover::Fill& fill);
  void CompactIfCalm();

  SharedNode& node_;
  Primary& primary_;
  Peers& peers_;
  int64_t compacted_after_ = 0;  // So many discards.
  std::jthread thread_;
};

}  // namespace embank
