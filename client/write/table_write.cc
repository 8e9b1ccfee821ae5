#include "client/write/table_write.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/rows/row_ops.h"

namespace embank::internal {
namespace {

void AppendRows(std::span<const float> values, size_t dim, std::vector<const std::byte*>& rows) {
  const size_t first = rows.size();
  rows.resize(first + values.size() / dim);
  for (size_t i = first; i < rows.size(); ++i) {
    rows[i] = std::as_bytes(values).data() + (i - first) * dim * sizeof(float);
  }
}

// The factor by which each ID takes its bag's gradient.
void AppendScales(const Target& target, std::vector<float>& scales) {
  if (target.is_mean()) {
    for (size_t bag = 0; bag < target.offsets().size(); ++bag) {
      const size_t size = target.BagSize(bag);
      if (size > 0) scales.insert(scales.end(), size, 1.0F / static_cast<float>(size));
    }
  } else if (target.weights().empty()) {
    scales.insert(scales.end(), target.ids.size(), 1.0F);
  } else {
    scales.insert(scales.end(), target.weights().begin(), target.weights().end());
  }
}

}  // namespace

TableWrite::TableWrite(std::vector<const WriteArguments*> inputs, Merge merge)
    : inputs_(std::move(inputs)), merge_(merge) {}

absl::StatusOr<std::unique_ptr<TableWrite>> TableWrite::Prepare(
    std::vector<const WriteArguments*> inputs, Merge merge, const Layout& layout, bool may_pool) {
  std::unique_ptr<TableWrite> write(new TableWrite(std::move(inputs), merge));
  EMBANK_RETURN_IF_ERROR(write->CheckArguments());
  write->Concatenate();
  // Summing exposes every bad gradient of a plain update at no extra cost. It would miss an empty
  // bag's gradient, or a value that a later one overwrites.
  if (merge == Merge::kKeepLast || write->rows_.size() != write->ids_.size() ||
      !write->bags_.empty()) {
    EMBANK_RETURN_IF_ERROR(write->CheckEveryRowIsFinite());
  }

  // A handle is for one item's IDs, and not for several end to end.
  const std::optional<IdPlan> handle =
      write->inputs_.size() == 1 ? write->inputs_.front()->target.plan : std::nullopt;
  const BatchPlan& plan = write->plan_.emplace(
      Batch{write->ids_, write->table().row_bytes(), write->bags_, write->scales_},
      Destinations::Of(layout), may_pool && write->ShardsMayExpandBags(),
      PlanHandles{handle, write->table().default_plan});
  if (plan.pooled()) return write;
  std::vector<const std::byte*> bag_rows(write->bags_.size());
  for (size_t i = 0; i < bag_rows.size(); ++i) bag_rows[i] = write->rows_[write->bags_[i]];
  write->merged_.emplace(plan.deduped(), plan.repeats(), bag_rows.empty() ? write->rows_ : bag_rows,
                         write->scales_, write->table().dim(), merge);
  return write;
}

absl::Status TableWrite::AboutInput(size_t index, const absl::Status& status) const {
  if (status.ok() || inputs_.size() == 1) return status;
  return About(absl::StrCat("item ", index + 1, " of its ", inputs_.size()), status);
}

absl::Status TableWrite::CheckArguments() {
  const double table_lr = LearningRate(table().entry.spec.optimizer);
  lr_ = inputs_.front()->lr.value_or(table_lr);
  int64_t ids = 0;
  int64_t rows = 0;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const WriteArguments& input = *inputs_[i];
    EMBANK_RETURN_IF_ERROR(
        AboutInput(i, input.target.Check(merge_ == Merge::kSum ? "the gradients" : "the values",
                                         input.values.size())));
    const double lr = input.lr.value_or(table_lr);
    EMBANK_RETURN_IF_ERROR(ValidateLearningRate(lr));
    if (lr != lr_) {
      return absl::InvalidArgumentError(
          absl::StrCat("one step cannot have two learning rates, ", lr_, " and ", lr));
    }
    ids += std::ssize(input.target.ids);
    rows += std::ssize(input.values) / table().entry.spec.dim;
  }
  if (std::max(ids, rows) > kMaxBatchIds) {
    return absl::InvalidArgumentError(
        absl::StrCat("one step takes at most ", kMaxBatchIds, " IDs, and as many bags"));
  }
  return absl::OkStatus();
}

absl::Status TableWrite::CheckEveryRowIsFinite() const {
  std::span<const std::byte* const> rest = rows_;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Target& target = inputs_[i]->target;
    const size_t count = inputs_[i]->values.size() / table().dim();
    EMBANK_RETURN_IF_ERROR(AboutInput(
        i,
        CheckFinite(rest.first(count), table().dim(), merge_ == Merge::kSum ? "gradient" : "value",
                    target.bags ? std::span<const int64_t>() : target.ids)));
    rest = rest.subspan(count);
  }
  return absl::OkStatus();
}

void TableWrite::Concatenate() {
  bool has_bags = false;
  bool has_scales = false;
  for (const WriteArguments* input : inputs_) {
    has_bags = has_bags || input->target.bags;
    has_scales = has_scales || input->target.is_mean() || !input->target.weights().empty();
  }
  for (const WriteArguments* input : inputs_) {
    const Target& target = input->target;
    if (inputs_.size() > 1)
      joined_ids_.insert(joined_ids_.end(), target.ids.begin(), target.ids.end());
    if (has_scales) AppendScales(target, scales_);
    const auto first_row = static_cast<uint32_t>(rows_.size());
    AppendRows(input->values, table().dim(), rows_);
    for (uint32_t row = first_row; has_bags && row < rows_.size(); ++row) {
      bags_.insert(bags_.end(), target.bags ? target.BagSize(row - first_row) : 1, row);
    }
  }
  ids_ = inputs_.size() > 1 ? joined_ids_ : inputs_.front()->target.ids;
}

// A shard sums an ID's gradients exactly as the client would, provided that it gets all of them in
// one request. But it would find an overflow too late to spare the other shards.
bool TableWrite::ShardsMayExpandBags() const {
  if (bags_.empty() || ids_.size() > UnitsPerPiece(table().row_bytes())) return false;
  double largest = 0;
  for (const WriteArguments* input : inputs_) {
    largest = std::max<double>(largest, MaxMagnitude(input->values));
  }
  if (!scales_.empty()) largest *= MaxMagnitude(scales_);
  return largest * static_cast<double>(ids_.size()) < 1e38;
}

absl::Status TableWrite::Fill(std::span<const uint32_t> indexes, std::byte* out) const {
  if (!merged_) {
    const size_t row_bytes = plan_->row_bytes();
    for (size_t i = 0; i < indexes.size(); ++i) {
      memcpy(out + i * row_bytes, rows_[indexes[i]], row_bytes);
    }
    return absl::OkStatus();
  }
  absl::Status summed = merged_->Write(indexes, out);
  if (!summed.ok()) EMBANK_RETURN_IF_ERROR(CheckEveryRowIsFinite());
  return summed;
}

}  // namespace embank::internal
