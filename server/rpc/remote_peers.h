#pragma once

#include <map>
#include <string>

#include "common/threads/mutex.h"
#include "common/transport/endpoint.h"
#include "common/wire/message.h"
#include "server/net/peers.h"

namespace embank {

// The other shards, as one shard calls them over a network.
class RemotePeers : public Peers {
 public:
  explicit RemotePeers(wire::SharedNetwork network) : network_(std::move(network)) {}

  absl::Status Claim(const Member& member, uint64_t generation, absl::Duration timeout) override;
  void Release(std::span<const Member> members, uint64_t generation,
               absl::Duration timeout) override;
  std::vector<absl::StatusOr<Outcome>> Sync(std::span<const Member> members, const Catalog& catalog,
                                            absl::Duration timeout) override;
  std::vector<absl::StatusOr<ShardReport>> Describe(std::span<const Member> members,
                                                    absl::Duration timeout) override;
  absl::Status Ship(const Member& receiver, const Shipment& shipment,
                    absl::Duration timeout) override;
  absl::Status Activate(const Member& receiver, uint64_t generation, uint64_t move,
                        absl::Duration timeout) override;

 private:
  wire::Endpoint* EndpointOf(const Member& member);
  absl::Status CallOne(const Member& member, const char* method, wire::Message request,
                       absl::Duration timeout);

  const wire::SharedNetwork network_;
  Mutex mutex_;
  std::map<std::string, wire::Endpoint> endpoints_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank
