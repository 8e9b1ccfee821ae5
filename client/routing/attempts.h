// Makes calls again when they went to a shard that no longer has the job.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "client/routing/router.h"
#include "common/threads/deadline.h"
#include "common/transport/call.h"

namespace embank::internal {

// The attempts at one exchange with a cluster, within one timeout.
class Attempts {
 public:
  Attempts(Router& router, absl::Duration timeout)
      : router_(router), cluster_(router.cluster()), timeout_(timeout), deadline_(After(timeout)) {}
  explicit Attempts(Router& router) : Attempts(router, router.timeout()) {}

  // Where the next attempt goes.
  std::shared_ptr<const Cluster> cluster() const { return cluster_; }
  int count() const { return count_; }  // So far.
  absl::Duration time_left() const { return Until(deadline_); }

  // wire::CallAll, with the time that is left and `options.timeout` more. OK if each call has
  // succeeded or is worth making again, on cluster().
  absl::Status Call(const char* method, std::span<wire::Call> calls,
                    wire::CallOptions options = {});

  // Comes before another attempt when the shards are between two layouts, as `obstacle` says.
  absl::Status Pause(const absl::Status& obstacle);

  void NoteProgress() { deadline_ = After(timeout_); }

 private:
  absl::Status Recover(std::span<const wire::Call> calls);

  Router& router_;
  std::shared_ptr<const Cluster> cluster_;
  const absl::Duration timeout_;
  Deadline deadline_;
  int count_ = 0;
  absl::Duration pause_ = absl::Microseconds(500);
};

// Gets an exchange done once for each partition, however they move meanwhile:
//
//   for (Delivery delivery(router); !delivery.done();) {
//     const auto lanes = delivery.lanes();
//     ...make a call for each of its members that has an endpoint, with `lane` set to its index...
//     EMBANK_RETURN_IF_ERROR(delivery.Call(method, calls));
//     ...use the calls that succeeded...
//   }
class Delivery {
 public:
  explicit Delivery(Router& router) : attempts_(router), lanes_(attempts_.cluster()) {}
  // For the partitions [begin, end).
  Delivery(Router& router, uint32_t begin, uint32_t end);

  bool done() const { return lanes_ == nullptr; }
  const Attempts& attempts() const { return attempts_; }

  // At first the cluster itself. Later each member stands for some of a shard's unfinished
  // partitions, and one without an endpoint has the finished ones. A shard refuses a whole call for
  // one moving partition, so the lanes get narrower until the calls get through.
  std::shared_ptr<const Cluster> lanes() const { return lanes_; }

  absl::Status Call(const char* method, std::span<wire::Call> calls,
                    wire::CallOptions options = {});

  // Has the next attempt cover all partitions again.
  void StartOver();

 private:
  void MakeLanes(const std::vector<uint32_t>& partitions);

  Attempts attempts_;
  std::shared_ptr<const Cluster> lanes_;
  size_t unfinished_ = SIZE_MAX;
};

// A call for each lane that has partitions, which go into the request's `partitions`.
template <typename Request>
std::vector<wire::Call> CallForEachLane(const Cluster& lanes, Request request) {
  std::vector<wire::Call> calls;
  for (uint32_t lane = 0; lane < lanes.endpoints.size(); ++lane) {
    const std::vector<uint32_t> partitions = lanes.layout.PartitionsOf(lane);
    if (!lanes.endpoints[lane] || partitions.empty()) continue;
    request.mutable_partitions()->Assign(partitions.begin(), partitions.end());
    calls.push_back(
        {.endpoint = lanes.endpoints[lane].get(), .request = wire::Encode(request), .lane = lane});
  }
  return calls;
}

}  // namespace embank::internal
