// Reads a data request's parts, trusting nothing in it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>

#include "common/rows/merged_rows.h"
#include "common/wire/message.h"
#include "embank/v1/shard.pb.h"
#include "server/cluster/shard.h"
#include "server/writes/gradients.h"

namespace embank {

struct RequestPart {
  std::shared_ptr<StoredTable> table;
  std::vector<int64_t> ids;
  std::vector<uint32_t> bags;  // The bag of each ID; empty unless the part has bags.
  std::vector<float> weights;  // Empty unless it is weighted.
  bool has_bags = false;
  size_t id_count = 0;
  size_t value_rows = 0;  // How many rows of values it gets or brings.

  size_t dim() const { return table->spec().dim; }
  size_t row_bytes() const { return dim() * sizeof(float); }
  size_t value_bytes() const { return value_rows * row_bytes(); }  // In float32.
};

// Finds each part's table, checks the sizes, offsets and weights, and consumes all of `arrays` but
// the values.
absl::StatusOr<std::vector<RequestPart>> ReadParts(
    const Shard::Visit& visit, const google::protobuf::RepeatedPtrField<v1::Part>& parts,
    wire::Arrays& arrays);

// `naming` is a part, or a request that has a table's ID and epoch itself.
template <typename Naming>
absl::StatusOr<std::shared_ptr<StoredTable>> FindTable(const Holdings& holdings,
                                                       const Naming& naming) {
  return holdings.FindForCall(naming.table_id(),
                              naming.has_epoch() ? std::optional(naming.epoch()) : std::nullopt);
}

// Fails unless `table` can tell whether it has had the write.
absl::Status CheckWriteId(WriteId id, const StoredTable& table);

template <typename Request>
WriteId WriteIdOf(const Request& request) {
  return {request.writer(), request.sequence(), request.begun()};
}

// Checks that `rows` are finite, and takes the part's IDs, bags and weights.
absl::StatusOr<Gradients> TakeGradients(RequestPart& part, std::vector<const std::byte*> rows);
// The step of a part of an update, or with Merge::kKeepLast of an assignment, and its rates.
absl::Status CheckSettings(const v1::Part& part, const StoredTable& table, Merge merge);
// The part's rate, or else the table's.
double LearningRateOf(const v1::Part& part, const StoredTable& table);
std::optional<double> Beta1Of(const v1::Part& part);
// Copies a request's list of partitions, which must be in order and served by `table`.
absl::StatusOr<std::vector<uint32_t>> ReadPartitions(
    const StoredTable& table, const google::protobuf::RepeatedField<uint32_t>& partitions);
// A write has at most one part for a table.
absl::Status CheckTablesDiffer(const std::vector<RequestPart>& parts);

absl::Status CheckLimit(const char* what, int64_t amount, int64_t limit);

// Calls `work` with the index of each part, on several cores, and returns the first error.
absl::Status ForEachPart(const std::vector<RequestPart>& parts,
                         absl::FunctionRef<absl::Status(int)> work);

// The float32 rows of all the parts' IDs, and of all their values.
size_t NamedBytes(const std::vector<RequestPart>& parts);
size_t ValueBytes(const std::vector<RequestPart>& parts);

absl::Status CheckArraySize(const char* name, const wire::ArrayReader& array, size_t bytes);

}  // namespace embank
