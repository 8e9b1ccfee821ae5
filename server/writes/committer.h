#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "server/storage/gate.h"
#include "server/writes/change.h"

namespace embank {

// What a change has come to.
struct Effect {
  int64_t step = 0;     // Its table's, afterwards.
  int64_t removed = 0;  // Rows.
};

// All that one call changes, and all that must last until it has.
struct Write {
  // Gets an effect for each change. An error says that the write may have been applied in part.
  using Done = std::function<void(const absl::StatusOr<std::vector<Effect>>&)>;

  Gate::Pass pass;                                    // So that its partitions stay here.
  std::shared_ptr<const void> request = {};           // Keeps the changes' rows alive.
  std::vector<std::unique_ptr<Change>> changes = {};  // Each for another table.
  size_t row_bytes = 0;  // Of all changes. If that is a lot, several cores apply them.
  std::vector<uint32_t> partitions = {};  // They learn its steps, even if it has no rows for them.
};

// Marks an approver's RESOURCE_EXHAUSTED as one before which nothing has changed.
inline absl::Status AsRefusal(absl::Status status) {
  status.SetPayload("embank/refusal", {});
  return status;
}
inline bool IsARefusal(const absl::Status& status) {
  return status.GetPayload("embank/refusal").has_value();
}

// The one point that every write on a shard passes: updates, assignments, restored records,
// deletions, evictions and the rounds of groups. Thread-safe.
class Committer {
 public:
  // Sees each write before it is applied, and decides when that happens. It calls `proceed` once,
  // now or later and from any thread: with OK to apply the write, or with the error to answer in
  // its place. `write` is valid until then, and it may replace its changes. It must neither wait
  // nor throw.
  //
  // A held write keeps its pass, so a move waits for it, and every new call waits for that move. So
  // `proceed` must come soon, and must not depend on a call to this shard.
  using Approver =
      std::function<void(Write& write, std::function<void(const absl::Status&)> proceed)>;

  // Without an approver, a write is applied at once, on the caller's thread.
  explicit Committer(Approver approver = nullptr) : approver_(std::move(approver)) {}
  void set_approver(Approver approver) { approver_ = std::move(approver); }  // Before any write.

  // Calls `done` exactly once, which must not throw. By then the write has been destroyed, so
  // whoever hears the answer finds its pass and its unused memory given back.
  void Commit(Write write, Write::Done done);

  // How long each write should wait, before it takes its pass through the gate. A move sets this
  // while it cannot keep up with the writers.
  std::chrono::milliseconds delay() const { return delay_; }
  void set_delay(std::chrono::milliseconds delay) { delay_ = delay; }

 private:
  Approver approver_;
  std::atomic<std::chrono::milliseconds> delay_ = std::chrono::milliseconds(0);
};

}  // namespace embank
