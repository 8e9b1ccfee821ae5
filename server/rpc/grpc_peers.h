#pragma once

#include <map>
#include <mutex>
#include <string>

#include "common/wire/endpoint.h"
#include "server/cluster/peers.h"

namespace embank {

class GrpcPeers : public Peers {
 public:
  absl::Status Claim(const Member& member, uint64_t generation, absl::Duration timeout) override;
  void Release(std::span<const Member> members, uint64_t generation,
               absl::Duration timeout) override;
  std::vector<absl::StatusOr<Outcome>> Sync(std::span<const Member> members, const Catalog& catalog,
                                            absl::Duration timeout) override;

 private:
  wire::Endpoint* EndpointOf(const Member& member);

  std::mutex mutex_;  // Guards endpoints_.
  std::map<std::string, wire::Endpoint> endpoints_;
};

}  // namespace embank
