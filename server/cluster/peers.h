#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/catalog.h"
#include "common/outcome.h"

namespace embank {

// How the coordinator reaches the other shards. Errors name the shard. Thread-safe.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual absl::Status Claim(const Member& member, uint64_t generation, absl::Duration timeout) = 0;

  // Best effort: a claim that is not released lapses.
  virtual void Release(std::span<const Member> members, uint64_t generation,
                       absl::Duration timeout) = 0;

  // Gives `catalog` to all `members` at once. For each, returns how far it has built the pending
  // table, or why it did not take the catalog.
  virtual std::vector<absl::StatusOr<Outcome>> Sync(std::span<const Member> members,
                                                    const Catalog& catalog,
                                                    absl::Duration timeout) = 0;
};

}  // namespace embank
