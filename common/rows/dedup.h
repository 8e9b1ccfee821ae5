#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace embank {

struct Deduped {
  std::vector<int64_t> ids;       // Each ID once, in order of first appearance.
  std::vector<uint32_t> inverse;  // For each position of the batch, an index into `ids`.
};

// `ids` has at most kMaxBatchIds entries.
Deduped Dedup(std::span<const int64_t> ids);

// Where each distinct ID stands in a batch.
struct Repeats {
  std::vector<uint32_t> starts;     // One more than there are distinct IDs.
  std::vector<uint32_t> positions;  // Ascending within each ID.

  std::span<const uint32_t> Of(size_t distinct) const {
    return {positions.data() + starts[distinct], positions.data() + starts[distinct + 1]};
  }
};

Repeats GroupRepeats(const Deduped& deduped);

}  // namespace embank
