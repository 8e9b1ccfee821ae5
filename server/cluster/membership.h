#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include <absl/status/statusor.h>

#include "common/model/catalog.h"
#include "common/threads/deadline.h"
#include "server/cluster/holdings.h"
#include "server/cluster/phase.h"

namespace embank {

// What a shard answers when it is taken for a member that it no longer is.
absl::Status LostRowsError();

// Where a shard stands toward a cluster, and what it therefore tells callers. Not thread-safe.
//
//   a shard that trains:   Blank or Lost → Joined ⇄ Removed
//   a shard that serves:   Unloaded → Loading ⇄ LoadFailed, and from Loading → Joined
//   with two copies:       Outside ⇄ Joined
class Membership {
 public:
  struct Blank {};
  // It was in this cluster, and stopped without saving its rows.
  struct Lost {
    Layout layout;
  };
  struct Joined {
    std::shared_ptr<const Holdings> holdings;
  };
  // From the catalog that no longer named it.
  struct Removed {
    Layout layout;
    uint64_t version = 0;
  };
  // It is to serve a checkpoint, and does not know its share yet.
  struct Unloaded {};
  struct Loading {};
  struct LoadFailed {
    std::string reason;
  };
  // It is no member of its cluster with two copies, if there is one.
  struct Outside {
    std::optional<Layout> layout;
    absl::Status answer;
    Phase phase;
  };
  using State = std::variant<Blank, Lost, Joined, Removed, Outside, Unloaded, Loading, LoadFailed>;

  explicit Membership(State state) : state_(std::move(state)) {}

  // Returns the state that it leaves, whose tables may take time to free.
  State Become(State state) { return std::exchange(state_, std::move(state)); }

  // Null unless it has joined.
  std::shared_ptr<const Holdings> holdings() const;

  // The holdings, or why a call that names `generation` is refused.
  absl::StatusOr<std::shared_ptr<const Holdings>> HoldingsOf(uint64_t generation) const;

  // Whether `catalog`, or a later one, has removed it.
  bool WasRemovedSince(const Catalog& catalog) const;

  Phase phase() const;

  // Fills in what a shard that has not joined says about itself.
  void DescribeAbsence(ShardReport& report) const;

  // A claim reserves the shard for a cluster that is forming. It lapses by itself, in case its
  // coordinator has died.
  absl::Status Claim(uint64_t generation);
  void Release(uint64_t generation);

  // The generation that it has joined or is claimed by, or else 0.
  uint64_t TakenBy() const;

 private:
  template <typename OneState>
  const OneState* As() const {
    return std::get_if<OneState>(&state_);
  }

  State state_;
  uint64_t claim_ = 0;
  Deadline claim_expiry_ = {};
};

}  // namespace embank
