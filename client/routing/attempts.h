// Makes calls again when they went to a shard that no longer has the job.
#pragma once

#include <memory>
#include <span>

#include "client/routing/router.h"
#include "common/threads/retry.h"
#include "common/transport/call.h"

namespace embank::internal {

// The attempts at one exchange with a cluster, within one timeout.
class Attempts {
 public:
  Attempts(Router& router, absl::Duration timeout)
      : router_(router), cluster_(router.cluster()), retry_(kWhilePartitionsMove, timeout) {}
  explicit Attempts(Router& router) : Attempts(router, router.timeout()) {}

  // Where the next attempt goes.
  std::shared_ptr<const Cluster> cluster() const { return cluster_; }
  int count() const { return count_; }  // So far.
  absl::Duration time_left() const { return retry_.time_left(); }

  // wire::CallAll, with the time that is left and `options.timeout` more. OK if each call has
  // succeeded or is worth making again, on cluster().
  absl::Status Call(const char* method, std::span<wire::Call> calls,
                    wire::CallOptions options = {});

  // Comes before another attempt when the shards are between two layouts, as `obstacle` says.
  absl::Status Pause(const absl::Status& obstacle);

  void NoteProgress() { retry_.NoteProgress(); }

 private:
  static constexpr Pauses kWhilePartitionsMove = {absl::Microseconds(500), absl::Milliseconds(8)};

  absl::Status Recover(std::span<const wire::Call> calls);
  absl::Status AwaitSave();  // For a write that a snapshot has no room for.

  Router& router_;
  std::shared_ptr<const Cluster> cluster_;
  Retry retry_;
  int count_ = 0;
};

}  // namespace embank::internal
