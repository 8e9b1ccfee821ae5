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
  // batch. Only Fill finds a bad gradient of a plain update.
  static absl::StatusOr<std::unique_ptr<TableWrite>> Prepare(
      std::vector<const WriteArguments*> inputs, Merge merge, const Layout& layout, bool may_pool);

  TableState& table() const { return *inputs_.front()->target.table; }
  const BatchPlan& plan() const { return *plan_; }
  double lr() const { return lr_; }

  // Writes the rows for `indexes`, which are from Share::rows. Fails if one is not finite.
  absl::Status Fill(std::span<const uint32_t> indexes, std::byte* out) const;

 private:
  TableWrite(std::vector<const WriteArguments*> inputs, Merge merge);

  absl::Status AboutInput(size_t index, const absl::Status& status) const;
  absl::Status CheckArguments();
  absl::Status CheckEveryRowIsFinite() const;
  void Concatenate();
  bool ShardsMayExpandBags() const;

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

  std::optional<BatchPlan> plan_;
  std::optional<MergedRows> merged_;  // Unless the plan is pooled.
};

}  // namespace embank::internal
