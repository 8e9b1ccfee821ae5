// From gradients as requests bring them, to one sum for each distinct ID.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "common/model/partition_set.h"
#include "server/writes/row_write.h"

namespace embank {

// One request's gradients for one table. IDs may repeat.
struct Gradients {
  std::vector<int64_t> ids = {};
  std::vector<const std::byte*> rows = {};  // A finite one for each ID, or for each bag.
  std::vector<uint32_t> bags = {};          // The bag of each ID; empty without bags.
  std::vector<float> weights = {};          // A factor for each ID, or empty.
  float largest = 0;                        // The largest magnitude in `rows`.
};

struct GradientSource {
  const Gradients* gradients;
  const PartitionSet* only = nullptr;  // If not null, the IDs of other partitions are left out.
};

// The batch in which each ID's row is the sum of its gradients, in the order given and each times
// `factor`. It points to the sources' rows, and leaves the adding to the kernel. It fails as
// StoredTable::Select does, or if a sum would overflow.
absl::StatusOr<RowBatch> SumGradients(std::shared_ptr<StoredTable> table, WriteId id,
                                      std::span<const GradientSource> sources, float factor = 1);

}  // namespace embank
