// Hides the shards' round trips behind a trainer's own work.
//
//   embank::Pipeline pipeline(client);
//   s = pipeline.Prefetch({{table, ids[0]}});
//   for (int i = 0; i < steps; ++i) {
//     if (i + 1 < steps) s = pipeline.Prefetch({{table, ids[i + 1]}});
//     absl::StatusOr<std::vector<absl::Span<float>>> rows = pipeline.Next();
//     Compute((*rows)[0], gradients);
//     s = pipeline.Update({{table, ids[i], gradients}});
//   }
//   s = pipeline.Flush();
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>
#include <embank/client.h>

namespace embank {

// One table's part in a prefetch: the IDs, and the bags if they are pooled.
struct PrefetchItem {
  Table table;
  absl::Span<const int64_t> ids = {};
  std::optional<Bags> bags = {};
};

// Makes lookups and updates in the background, one after another in the order they were given. It
// copies their arguments. Use it from one thread at a time.
//
// So prefetched rows miss exactly the updates given between their Prefetch and their Next: one step
// in the loop above. Timing plays no part, and a run gives the same bits every time.
//
// An update's failure is the result of the first call after it, at the latest of Next for a later
// prefetch or of Flush. That call does nothing else, and may be made again.
class Pipeline {
 public:
  // With this many updates under way, Update waits for the oldest.
  static constexpr size_t kMostUpdates = 4;

  explicit Pipeline(Client client);
  Pipeline(Pipeline&& other) noexcept;
  Pipeline& operator=(Pipeline&& other) noexcept;
  ~Pipeline();  // Waits for all calls. A failed update that nobody heard of goes to stderr.

  absl::Status Prefetch(absl::Span<const PrefetchItem> items);

  // Waits for the oldest prefetch, and returns each item's rows, or its error. The rows are the
  // caller's until the next call of this. FAILED_PRECONDITION if nothing has been prefetched.
  absl::StatusOr<std::vector<absl::Span<float>>> Next();

  // As Client::UpdateMany. It reuses the plans of the lookups that Next returned last.
  absl::Status Update(absl::Span<const UpdateItem> items);

  // Waits until every update has been acknowledged.
  absl::Status Flush();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace embank
