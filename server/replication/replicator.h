#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/threads/periodic.h"
#include "server/replication/filler.h"
#include "server/replication/keeper.h"
#include "server/replication/links.h"
#include "server/replication/primary.h"
#include "server/replication/replicated_control.h"
#include "server/replication/store_link.h"
#include "server/restart/saved_copy_state.h"
#include "server/roles/role.h"

namespace embank {

// The role of a shard that trains in a cluster with two copies. It owns the shard's node, and the
// threads that work for that. Thread-safe.
class Replicator final : public Role {
 public:
  // `network` reaches the other shards without gRPC, whose few threads may all be waiting for
  // entries. The rest must outlive it.
  Replicator(Shard& shard, Peers& peers, CatalogStore& store, wire::SharedNetwork network,
             absl::Duration lease);
  ~Replicator() override { Halt(); }

  Outcome Form(const std::vector<Member>& members, uint32_t partitions,
               Deadline deadline) override {
    return control_.Form(members, partitions, deadline);
  }
  absl::StatusOr<Outcome> Sync(const Catalog& catalog, Deadline deadline) override;
  void Resume() override;
  void Halt() override;
  absl::Status CheckHasRecords() const override { return absl::OkStatus(); }
  Control& control() { return control_; }

  // The calls of other shards.
  absl::StatusOr<wire::Message> AnswerBeat(const wire::Message& message);
  SharedNode& node() { return node_; }

  // Before a stop: gives its copies away, for as long as that gets on, but at most for `most`.
  // Returns whether it has left its cluster.
  bool HandOver(absl::Duration most);

  // These two are for a shard that has halted, and answers no calls. There is nothing to save
  // unless it is a member.
  absl::StatusOr<std::optional<SavedCopyState>> Save();
  absl::Status Load(const SavedCopyState& saved);

 private:
  void Tick();

  SharedNode node_;
  Peers& peers_;
  CatalogStore& store_;
  Links links_;
  Primary primary_{node_, links_};
  Keeper keeper_{node_};
  ReplicatedControl control_;
  std::optional<StoreLink> store_link_;
  std::optional<Filler> filler_;
  std::jthread follower_of_rosters_;
  std::optional<Periodic> ticks_;
  std::optional<Periodic> repairs_;
};

}  // namespace embank
