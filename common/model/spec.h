// Checks on a TableSpec, and what follows from one.
#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

namespace embank {

absl::Status ValidateTableName(const std::string& name);
absl::Status ValidateGroup(const std::string& name, int64_t rank, int64_t world_size);
absl::Status ValidateLearningRate(double lr);
absl::Status ValidateBeta1(double beta1, Optimizer optimizer);  // Of one update.
absl::Status ValidateIdleSteps(int64_t idle_steps);

inline bool IsFrozen(const TableSpec& spec) {
  return std::holds_alternative<Frozen>(spec.optimizer);
}
absl::Status CheckTrains(const TableSpec& spec);  // For updates. The caller names the table.

// For the calls that remove rows.
absl::Status CheckGrows(const TableSpec& spec);

// Checks `spec`, and returns it with its seed set, and `grow` if its rows imply that.
absl::StatusOr<TableSpec> ResolveSpec(TableSpec spec);

// A row is stored as one record: its weights, then its optimizer state, with no padding.
int64_t WeightBytes(const TableSpec& spec);
int64_t RecordBytes(const TableSpec& spec);
// All that a shard knows of a row: its record, and in a growing table the low 32 bits of the last
// step that wrote it.
inline int64_t WholeRecordBytes(const TableSpec& spec) {
  return RecordBytes(spec) + (spec.grow ? 4 : 0);
}

double LearningRate(const Optimizer& optimizer);  // 0 for Frozen.

std::string RowsToString(int64_t rows);
std::string ToString(DType dtype);
std::string ToString(const Initializer& init);
std::string ToString(const Optimizer& optimizer);

// For two resolved specs with one name. Fails with ALREADY_EXISTS, and lists where they differ.
absl::Status CheckSameSpec(const TableSpec& existing, const TableSpec& wanted);

}  // namespace embank
