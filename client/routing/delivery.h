#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "client/routing/attempts.h"
#include "client/routing/routes.h"

namespace embank::internal {

// Those of the routes on which any of `calls` has failed.
std::vector<uint32_t> UnfinishedPartitions(const Routes& routes, std::span<const wire::Call> calls);

// Gets an exchange done once for each partition, however they move meanwhile:
//
//   for (Delivery delivery(router); !delivery.done();) {
//     const Routes routes = delivery.routes();
//     ...make a call for each open route...
//     EMBANK_RETURN_IF_ERROR(delivery.Call(method, calls));
//     ...use the calls that succeeded...
//   }
class Delivery {
 public:
  explicit Delivery(Router& router) : attempts_(router), routes_(attempts_.cluster()) {}
  // For the partitions [begin, end).
  Delivery(Router& router, uint32_t begin, uint32_t end);
  Delivery(Router& router, std::span<const uint32_t> partitions);

  bool done() const { return done_; }
  const Attempts& attempts() const { return attempts_; }

  // At first there is a route for each shard. Later the routes have only the unfinished partitions.
  // A shard refuses a whole call for one moving partition, so the routes get narrower until the
  // calls get through.
  Routes routes() const { return routes_; }

  absl::Status Call(const char* method, std::span<wire::Call> calls,
                    wire::CallOptions options = {});

 private:
  Attempts attempts_;
  Routes routes_;
  size_t unfinished_ = SIZE_MAX;  // Partitions.
  bool done_ = false;
};

}  // namespace embank::internal
