#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "client/routing/cluster.h"
#include "common/model/partition_map.h"
#include "common/transport/call_writer.h"

namespace embank::internal {

// Where one attempt's requests go. A route is a set of partitions that share a request, and the
// shard that holds them. Routes are numbered from 0.
class Routes {
 public:
  // One route for each member, with all its partitions.
  explicit Routes(std::shared_ptr<const Cluster> cluster) : cluster_(std::move(cluster)) {}

  // Deals each member's part of `partitions` over `ways` routes. All other partitions are on a last
  // route, which is closed.
  Routes(std::shared_ptr<const Cluster> cluster, std::span<const uint32_t> partitions, size_t ways);

  size_t count() const { return open_count() + (narrowed_ ? 1 : 0); }
  bool IsOpen(size_t route) const { return route < open_count(); }

  // Its owners are routes.
  const PartitionMap& placement() const {
    return narrowed_ ? *narrowed_ : cluster_->layout.placement;
  }
  uint64_t generation() const { return cluster_->layout.generation; }

  // These take an open route. A call must not outlive the Routes, and has the route as its tag.
  wire::Endpoint& EndpointOf(size_t route) const { return *cluster_->endpoints[route / ways_]; }
  wire::CallWriter StartCall(size_t route) const { return {EndpointOf(route), reach_, route}; }

 private:
  size_t open_count() const { return cluster_->endpoints.size() * ways_; }

  std::shared_ptr<const Cluster> cluster_;
  size_t ways_ = 1;
  std::optional<PartitionMap> narrowed_;
  wire::Reach reach_ = wire::Reach::kFastest;
};

// A call for each open route that has partitions, which go into the request's `partitions`.
// add_arrays(writer) may add to each message.
template <typename Request, typename AddArrays = void (*)(wire::MessageWriter&)>
std::vector<wire::Call> CallForEachRoute(
    const Routes& routes, Request request, AddArrays add_arrays = [](wire::MessageWriter&) {}) {
  std::vector<wire::Call> calls;
  for (uint32_t route = 0; routes.IsOpen(route); ++route) {
    const std::vector<uint32_t> partitions = routes.placement().PartitionsOf(route);
    if (partitions.empty()) continue;
    request.mutable_partitions()->Assign(partitions.begin(), partitions.end());
    wire::MessageWriter writer;
    add_arrays(writer);
    calls.push_back({.endpoint = &routes.EndpointOf(route),
                     .request = std::move(writer).Finish(request),
                     .tag = route});
  }
  return calls;
}

}  // namespace embank::internal
