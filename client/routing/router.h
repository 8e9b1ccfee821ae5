#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "client/routing/cluster.h"
#include "common/threads/mutex.h"

namespace embank::internal {

// The latest layout that a client knows, within one generation. Thread-safe.
class Router {
 public:
  explicit Router(Cluster cluster);

  // One for a side job, which starts from the same layout.
  Router(const Router& other, absl::Duration timeout);

  std::shared_ptr<const Cluster> cluster() const;
  uint64_t generation() const { return generation_; }
  absl::Duration timeout() const { return timeout_; }

  // Takes `layout` if it is a later one.
  void Learn(Layout layout);

  // Asks `shards` for their layouts, until one has a later one than `known`. Returns whether the
  // router now has a later one.
  bool FindLaterLayout(const Layout& known, const Endpoints& shards, absl::Duration timeout);

  // The same, with all that it has heard.
  struct Poll {
    bool outdated = false;
    bool heard_a_member = false;
    bool missed_one = false;
    std::vector<const wire::Endpoint*> with_cuts = {};
  };
  Poll Ask(const Layout& known, const Endpoints& shards, absl::Duration timeout);

  // The same, after a shard has said that it lost its rows. A shard that was removed and then
  // restarted says so too, although nothing was lost. To tell the two apart, this asks every shard
  // that it knows of, and waits for those that are silent.
  bool FindLaterLayoutAfterLoss(const Cluster& known, absl::Duration timeout);

  // Asks all members, and then any new ones, until none knows better.
  std::shared_ptr<const Cluster> Refresh();

 private:
  const uint64_t generation_;
  const absl::Duration timeout_;
  mutable Mutex mutex_;
  std::shared_ptr<const Cluster> cluster_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank::internal
