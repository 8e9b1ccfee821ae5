#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/cluster/shard.h"
#include "server/coordinator/publisher.h"
#include "server/net/peers.h"

namespace embank {

// Sends the catalog to every shard, this one included, and keeps track of whether it has arrived
// and of what holds the cluster up. It holds no lock while it calls a shard. Thread-safe.
class CatalogPublisher final : public Publisher {
 public:
  // `request_repair` is called whenever a shard may lack the catalog, or the catalog lists work
  // that is under way. Its owner must answer by calling Repair before long.
  CatalogPublisher(Shard& shard, Peers& peers, std::function<void()> request_repair);

  std::vector<absl::StatusOr<Outcome>> Broadcast(const Catalog& catalog, Deadline deadline) override
      ABSL_LOCKS_EXCLUDED(mutex_);
  Outcome Deliver(const Catalog& catalog, Deadline deadline) override ABSL_LOCKS_EXCLUDED(mutex_);

  // Has a repair send whatever the catalog is by then.
  void PublishSoon() { request_repair_(); }

  // Sends `catalog` again if a shard may lack it.
  void Repair(const Catalog& catalog) ABSL_LOCKS_EXCLUDED(mutex_);

  // A former member learns that it was removed from a catalog that does not list it. So it is sent
  // the catalogs too, until it has answered or until `give_up_at`.
  void AddFormerMember(const Member& member, Deadline give_up_at) ABSL_LOCKS_EXCLUDED(mutex_);
  void ForgetFormerMember(const Member& member) ABSL_LOCKS_EXCLUDED(mutex_);
  bool HasFormerMembers() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct FormerMember {
    Member member;
    Deadline give_up_at;
  };

  // Appends the former members that are to be sent a catalog with this layout.
  void AppendFormerMembers(const Layout& layout, std::vector<Member>& recipients)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Takes this shard's answer and the others'. Returns whether all shards have been reached.
  bool RecordAnswers(const Catalog& catalog, const absl::Status& own,
                     std::span<const absl::StatusOr<Outcome>> answers) ABSL_LOCKS_EXCLUDED(mutex_);
  bool IsDelivered(const Catalog& catalog) const ABSL_LOCKS_EXCLUDED(mutex_);

  Shard& shard_;
  Peers& peers_;
  const std::function<void()> request_repair_;

  mutable Mutex mutex_;
  std::vector<FormerMember> former_members_ ABSL_GUARDED_BY(mutex_);
  // The latest catalog that every member has, or has refused for good.
  uint64_t delivered_generation_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t delivered_version_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace embank
