#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "client/batch/arguments.h"
#include "client/batch/batch_plan.h"
#include "common/rows/merged_rows.h"

namespace embank::internal {

// Produces the rows that one write sends for one table.
class TableWrite {
 public:
  // Checks `inputs`, which are all for one table and outlive the result, and treats them as one
  // batch. Only CheckSums or Fill finds a bad gradient of a plain update.
  static absl::StatusOr<std::unique_ptr<TableWrite>> Prepare(
      std::vector<const WriteArguments*> inputs, Merge merge, const Layout& layout, bool may_pool);

  TableState& table() const { return *inputs_.front()->target.table; }
  BatchPlan& plan() { return *plan_; }
  double lr() const { return lr_; }
  std::optional<double> beta1() const { return inputs_.front()->beta1; }

  // Fails unless every row that Fill can write is finite.
  absl::Status CheckSums();

  // Writes the rows for `indexes`, which are from Share::rows(). Unless CheckSums has passed, it
  // fails if one is not finite.
  absl::Status Fill(std::span<const uint32_t> indexes, std::byte* out) const;

 private:
  TableWrite(std::vector<const WriteArguments*> inputs, Merge merge);

  absl::Status AboutInput(size_t index, const absl::Status& status) const;
  absl::Status CheckArguments();
  absl::StatusOr<float> LargestValue() const;  // Fails unless every row is finite.
  void Concatenate();
  absl::Status CheckRows();
  absl::Status FitToShares(Partitioner partitioner);
  void Plan(const Layout& layout, bool may_pool);

  const std::vector<const WriteArguments*> inputs_;
  const Merge merge_;
  double lr_ = 0;

  // The inputs end to end. Without any bags, `bags_` is empty and there is a row for each ID;
  // otherwise an ID that came without bags is a bag of its own.
  std::span<const int64_t> ids_;
  std::vector<int64_t> joined_ids_;  // Holds ids_ if there are several inputs.
  std::vector<const std::byte*> rows_;
  std::vector<uint32_t> bags_;
  std::vector<float> scales_;  // For each ID; empty if all would be 1.

  bool are_rows_checked_ = false;
  bool are_sums_finite_ = false;  // It is known that they are.
  std::optional<BatchPlan> plan_;
  std::optional<MergedRows> merged_;  // Unless the plan is pooled.
};

}  // namespace embank::internal
