// What a table will take, and how large a batch fits a trainer. It needs no cluster.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

namespace embank {

struct TrainerSpec {
  int64_t memory = 0;  // Of its GPU.
  int64_t ids_per_sample = 1;
  int64_t model_bytes_per_sample = 0;  // The rest of the model's activations and their gradients.
  int64_t model_bytes = 0;             // What does not grow with the batch.
};

struct PlanOptions {
  std::optional<int64_t> stored_rows = {};   // Of a growing table; by default all that it can have.
  std::optional<int64_t> shard_memory = {};  // Each shard's --memory-limit.
  int64_t partitions = 256;
  std::optional<TrainerSpec> trainer = {};
  int64_t replicas = 1;  // Or 2.
};

struct TableSize {
  double table_bytes =
      0;  // Weights and optimizer state, and for a growing table its index; of all copies.
  // The fewest shards that hold it. Nothing without shard_memory, or if one partition is too large.
  std::optional<int64_t> shards = {};
  // With two copies: the fewest that still hold both once one of them has gone.
  std::optional<int64_t> shards_with_a_spare = {};
};

struct Plan {
  TableSize size;
  int64_t row_bytes = 0;
  // The same with one setting changed.
  TableSize with_bfloat16;
  TableSize with_row_wise_adagrad;
  // With a trainer: what its device holds for each sample, and the most samples that fit.
  std::optional<int64_t> bytes_per_sample;
  std::optional<int64_t> max_batch;
  std::vector<std::string> notes;  // What the plan cannot know.
};

// The spec's name may be empty.
absl::StatusOr<Plan> PlanTable(TableSpec spec, const PlanOptions& options = {});

}  // namespace embank
