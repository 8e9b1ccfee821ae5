#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/model/shipment.h"

namespace embank {

// How a shard reaches the others. Errors name the shard. Thread-safe.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual absl::Status Claim(const Member& member, uint64_t generation, absl::Duration timeout) = 0;

  // Best effort: a claim that is not released lapses.
  virtual void Release(std::span<const Member> members, uint64_t generation,
                       absl::Duration timeout) = 0;

  // Gives `catalog` to all `members` at once. For each, returns how far it has got with the
  // pending table or its move, or why it did not take the catalog.
  virtual std::vector<absl::StatusOr<Outcome>> Sync(std::span<const Member> members,
                                                    const Catalog& catalog,
                                                    absl::Duration timeout) = 0;

  // Reports without tables, from whatever answers at each address.
  virtual std::vector<absl::StatusOr<ShardReport>> Describe(std::span<const Member> members,
                                                            absl::Duration timeout) = 0;

  virtual absl::Status Ship(const Member& receiver, const Shipment& shipment,
                            absl::Duration timeout) = 0;
  virtual absl::Status Activate(const Member& receiver, uint64_t generation, uint64_t move,
                                absl::Duration timeout) = 0;
};

// Done when all are done, or as soon as one has failed for good.
inline Outcome Combine(const std::vector<absl::StatusOr<Outcome>>& outcomes) {
  Outcome all = Outcome::Done();
  for (const absl::StatusOr<Outcome>& outcome : outcomes) {
    const absl::Status& status = outcome.ok() ? outcome->status : outcome.status();
    if (!status.ok() && !IsTransient(status)) return Outcome::Done(status);
    all.status.Update(status);
    all.done = all.done && outcome.ok() && outcome->done;
    all.progress += outcome.ok() ? outcome->progress : 0;
  }
  return all;
}

}  // namespace embank
