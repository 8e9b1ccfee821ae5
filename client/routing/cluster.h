#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/model/catalog.h"
#include "common/transport/endpoint.h"

namespace embank::internal {

using Endpoints = std::vector<std::shared_ptr<wire::Endpoint>>;

// A cluster as one client reaches it, under one layout.
struct Cluster {
  Layout layout;
  // One for each member. A shard that the client was given an address for is called at that
  // address, which may be a tunnel or a proxy; the others at the layout's.
  Endpoints endpoints;
  absl::Duration timeout;
  Endpoints listed = {};  // What the client was given to join by, members or not.
  // By how many seconds their clocks were ahead of this machine's, at most.
  uint32_t clock_lead = 0;
  Endpoints former = {};  // The latest of those that have left. With two copies they may come back.

  std::vector<std::string> addresses() const;
  // Appends the shards that it knows beside the members, which may have heard of a later layout.
  Endpoints AndOutsiders(Endpoints shards) const;
  Cluster With(const Layout& other) const;  // Members that it knows keep their endpoints.
  wire::Endpoint& coordinator() const { return *endpoints[layout.coordinator]; }
  const wire::SharedNetwork& network() const { return coordinator().network(); }
};

absl::StatusOr<Endpoints> MakeEndpoints(const std::vector<std::string>& addresses,
                                        const wire::SharedNetwork& network);

using Reports = std::vector<absl::StatusOr<ShardReport>>;

// What the layout of a cluster of these shards would say of them. Every report is OK.
absl::StatusOr<std::vector<Member>> MembersOf(const Endpoints& listed, const Reports& reports);

// The error for a shard that reports a failure.
absl::Status FailureOf(const wire::Endpoint& endpoint, const ShardReport& report);

// Asks each shard once who it is, whether or not it is in a cluster.
Reports Probe(const Endpoints& endpoints, absl::Duration timeout);

// The same, but it waits for shards that are still starting, and fails unless all are sound.
absl::StatusOr<Reports> ProbeAll(const Endpoints& endpoints, absl::Duration timeout);

// Fails unless the two shards could be in one cluster.
absl::Status CheckSameReplicas(const wire::Endpoint& one, const ShardReport& its,
                               const wire::Endpoint& other, const ShardReport& others);

}  // namespace embank::internal
