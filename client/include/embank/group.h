// Synchronous training: the ranks' gradients make one step.
//
//   auto group = client->JoinGroup("job", {.rank = rank, .world_size = 4});
//   absl::Status status = group->Update(words, ids, gradients);  // On every rank.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <absl/status/status.h>
#include <absl/types/span.h>
#include <embank/client.h>

namespace embank {

namespace internal {
class GroupState;
}

// One rank's place in a group. Cheap to copy and safe across threads; its updates go one at a time.
//
// Every rank makes the same updates in the same order: on the same tables and at the same rates,
// with IDs of its own or none. The shards add the ranks' gradients in the order of the ranks, so
// two runs give the same bits.
class Group {
 public:
  const std::string& name() const;
  const GroupOptions& options() const;

  // Each returns once the step has been applied wherever this rank's lookups can see. If a rank
  // stays away for the client's timeout, the error is DEADLINE_EXCEEDED and names it.
  //
  // Bad input is refused before anything is sent, and the rank may then send the step again. After
  // an error for which MaybeApplied() is true, some partitions may have had the step, and the ranks
  // may disagree on that: restore a checkpoint, or let all ranks meet before they go on.
  absl::Status Update(const Table& table, absl::Span<const int64_t> ids,
                      absl::Span<const float> gradients, UpdateOptions options = {}) const;
  absl::Status UpdateMany(absl::Span<const UpdateItem> items) const;

  // It takes its turn among the client's background writes.
  Pending UpdateManyAsync(absl::Span<const UpdateItem> items) const;

 private:
  friend class Client;
  Group(std::shared_ptr<internal::Connection> connection,
        std::shared_ptr<internal::GroupState> state);

  std::shared_ptr<internal::Connection> connection_;
  std::shared_ptr<internal::GroupState> state_;
};

}  // namespace embank
