#include <algorithm>

#include <absl/strings/str_cat.h>
#include <embank/plan.h>

#include "common/base/status_macros.h"
#include "common/model/layout.h"
#include "common/model/row_shares.h"
#include "common/model/spec.h"
#include "common/sizing/growth.h"
#include "common/sizing/sizing.h"

namespace embank {
namespace {

int64_t HeldBytes(const TableSpec& spec) {
  return RecordBytes(spec) + (spec.grow ? kIndexBytesPerRow : 0) +
         (spec.max_rows != 0 ? kAgeBytesPerRow : 0);
}

TableSize SizeOf(const TableSpec& spec, const PlanOptions& options) {
  TableSize size{static_cast<double>(spec.rows) * static_cast<double>(HeldBytes(spec))};
  // The unused part of its last slab matters only while a table is small.
  const SlabShape slab =
      SlabFor(RecordBytes(spec), options.shard_memory.value_or(int64_t{1} << 30));
  const double unused = slab.BytesFor(spec.rows) -
                        static_cast<double>(spec.rows) * static_cast<double>(RecordBytes(spec));
  if (spec.grow && unused > size.table_bytes / 20) size.table_bytes += unused;
  size.table_bytes *= static_cast<double>(options.replicas);
  if (!options.shard_memory) return size;
  size.shards = ShardsFor(spec, static_cast<uint32_t>(options.partitions),
                          *options.shard_memory / options.replicas);
  if (size.shards && options.replicas == 2) {
    size.shards = std::max<int64_t>(*size.shards, 2);
    size.shards_with_a_spare = *size.shards + 1;
  }
  return size;
}

absl::Status AtLeast(int64_t lowest, const char* name, int64_t value) {
  if (value >= lowest) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be at least ", lowest, ", not ", value));
}

absl::Status PlanTrainer(const TableSpec& spec, const TrainerSpec& trainer, Plan& plan) {
  EMBANK_RETURN_IF_ERROR(AtLeast(0, "the trainer's memory", trainer.memory));
  EMBANK_RETURN_IF_ERROR(AtLeast(1, "ids_per_sample", trainer.ids_per_sample));
  EMBANK_RETURN_IF_ERROR(AtLeast(0, "model_bytes_per_sample", trainer.model_bytes_per_sample));
  EMBANK_RETURN_IF_ERROR(AtLeast(0, "model_bytes", trainer.model_bytes));
  // The distinct row, the layer's output and a gradient for each; the ID and its place among the
  // rows.
  const int64_t per_id = 4 * spec.dim * int64_t{sizeof(float)} + 2 * int64_t{sizeof(int64_t)};
  int64_t bytes = 0;
  if (__builtin_mul_overflow(per_id, trainer.ids_per_sample, &bytes) ||
      __builtin_add_overflow(bytes, trainer.model_bytes_per_sample, &bytes)) {
    return absl::InvalidArgumentError("one sample would take over 2^63 bytes");
  }
  plan.bytes_per_sample = bytes;
  plan.max_batch = std::max<int64_t>(trainer.memory - trainer.model_bytes, 0) / bytes;
  plan.notes.emplace_back(
      "The batch assumes that no ID repeats and none is pooled; either leaves more room.");
  plan.notes.emplace_back(
      "It cannot know your framework's CUDA context, workspaces and fragmentation, or what other "
      "processes will take: leave a margin.");
  if (trainer.model_bytes_per_sample == 0) {
    plan.notes.emplace_back(
        "It counts nothing for the rest of the model's activations, because none were given.");
  }
  return absl::OkStatus();
}

}  // namespace

double LoadedBytes(const TableSpec& spec, int64_t rows, int64_t memory_limit) {
  if (!spec.grow) return static_cast<double>(rows) * static_cast<double>(RecordBytes(spec));
  constexpr int64_t kMargin = 2;  // The index's maps grow at sizes that chance picks.
  return SlabFor(RecordBytes(spec), memory_limit).BytesFor(rows) +
         static_cast<double>(rows) * (kIndexBytesPerRow + kMargin);
}

std::optional<int64_t> ShardsFor(const TableSpec& spec, uint32_t partitions, int64_t shard_bytes) {
  const Partitioner partitioner(partitions);
  const int64_t most_rows = shard_bytes / HeldBytes(spec);
  if (most_rows == 0) return std::nullopt;
  for (int64_t shards = std::max<int64_t>(spec.rows / most_rows, 1); shards <= partitions;
       ++shards) {
    // The fullest shard has at least this many; most counts end here without being dealt out.
    if (spec.rows / partitions * ((partitions + shards - 1) / shards) > most_rows) continue;
    const Layout layout = DealPartitions(0, std::vector<Member>(shards), 0, partitions);
    std::vector<int64_t> rows(shards);
    for (uint32_t partition = 0; partition < partitions; ++partition) {
      rows[layout.OwnerOf(partition)] += partitioner.RowsIn(partition, spec.rows);
    }
    if (*std::max_element(rows.begin(), rows.end()) <= most_rows) return shards;
  }
  return std::nullopt;
}

absl::StatusOr<Plan> PlanTable(TableSpec spec, const PlanOptions& options) {
  if (spec.name.empty()) spec.name = "planned";
  EMBANK_ASSIGN_OR_RETURN(spec, ResolveSpec(spec));
  EMBANK_RETURN_IF_ERROR(ValidatePartitionCount(options.partitions));
  EMBANK_RETURN_IF_ERROR(AtLeast(1, "shard_memory", options.shard_memory.value_or(1)));
  if (options.replicas != 1 && options.replicas != 2)
    return absl::InvalidArgumentError(
        absl::StrCat("replicas must be 1 or 2, not ", options.replicas));
  if (options.stored_rows) {
    if (!spec.grow)
      return absl::InvalidArgumentError(
          "stored_rows is for a table that grows; a dense one stores all");
    EMBANK_RETURN_IF_ERROR(AtLeast(0, "stored_rows", *options.stored_rows));
    if (spec.rows != kAnyKey)
      EMBANK_RETURN_IF_ERROR(AtLeast(*options.stored_rows, "rows", spec.rows));
    spec.rows = *options.stored_rows;
  }
  EMBANK_RETURN_IF_ERROR(RowShares(spec, options.partitions).Check());
  if (spec.max_rows != 0 && (spec.rows == kAnyKey || spec.rows > spec.max_rows))
    spec.rows = spec.max_rows;
  if (spec.rows == kAnyKey)
    return absl::InvalidArgumentError(
        "a table for any key has no size of its own; give stored_rows or max_rows");

  Plan plan;
  plan.size = SizeOf(spec, options);
  plan.row_bytes = HeldBytes(spec);
  TableSpec changed = spec;
  changed.dtype = DType::kBFloat16;
  plan.with_bfloat16 = SizeOf(changed, options);
  changed = spec;
  if (!IsFrozen(spec)) changed.optimizer = RowWiseAdagrad{};
  plan.with_row_wise_adagrad = SizeOf(changed, options);

  plan.notes.emplace_back(
      "Beside its memory limit, a shard takes up to about 100 MB of host memory for itself and its "
      "requests, and on a GPU a CUDA context.");
  if (options.shard_memory && !plan.size.shards) {
    plan.notes.push_back(absl::StrCat(
        "One of ", options.partitions,
        " partitions is more than a shard holds; raise the partitions or the memory."));
  }
  if (options.replicas == 2) {
    plan.notes.push_back(
        absl::StrCat("Two copies take twice the memory, shared evenly if no zone has over half of "
                     "the shards. To protect itself again without the shard that has gone, a "
                     "cluster of N needs room for both on N - 1",
                     plan.size.shards_with_a_spare
                         ? absl::StrCat(", so start ", *plan.size.shards_with_a_spare, " shards.")
                         : "."));
  }
  if (spec.grow)
    plan.notes.emplace_back(
        "A growing table's index and its share on each shard are averages; leave a few percent "
        "free. Each further shard that has rows of it adds from 36 KiB to a slab of 2 MiB.");
  if (options.trainer) EMBANK_RETURN_IF_ERROR(PlanTrainer(spec, *options.trainer, plan));
  return plan;
}

}  // namespace embank
