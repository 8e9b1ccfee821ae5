#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include <embank/client.h>

#include "client/routing/cluster.h"

namespace embank::internal {

// The latest layout that a client knows, within one generation. Thread-safe.
class Router {
 public:
  // With Transport::kAuto, no other thread may be using the cluster's endpoints yet.
  Router(Cluster cluster, Transport transport);

  // One for a side job, which starts from the same layout.
  Router(const Router& other, absl::Duration timeout);

  std::shared_ptr<const Cluster> cluster() const;
  uint64_t generation() const { return generation_; }
  absl::Duration timeout() const { return timeout_; }

  // Takes `layout` if it is a later one.
  void Learn(const Layout& layout);

  // Asks `shards` for their layouts, until one has a later one than `known`. Returns whether the
  // router now has.
  bool Outdates(const Layout& known, const Endpoints& shards, absl::Duration timeout);

  // The same, for a shard that says it has lost its rows, as one does that was removed and then
  // restarted. It asks all that it knows of, and waits for those that are silent.
  bool OutdatesALoss(const Cluster& known, absl::Duration timeout);

  // Asks all members, and then any new ones, until none knows better.
  std::shared_ptr<const Cluster> Refresh();

 private:
  struct Poll {
    bool outdated = false;
    bool heard_a_member = false;
    bool missed_one = false;
  };
  Poll Ask(const Layout& known, const Endpoints& shards, absl::Duration timeout);

  const uint64_t generation_;
  const absl::Duration timeout_;
  const Transport transport_;
  const Endpoints listed_;
  mutable std::mutex mutex_;  // Guards cluster_.
  std::shared_ptr<const Cluster> cluster_;
};

}  // namespace embank::internal
