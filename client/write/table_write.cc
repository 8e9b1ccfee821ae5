#include "client/write/table_write.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include <embank/limits.h>

#include "client/batch/pieces.h"
#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/model/row_shares.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/rows/codec.h"
#include "common/rows/dedup.h"
#include "common/rows/row_ops.h"

namespace embank::internal {
namespace {

void AppendRows(const WriteArguments& input, std::vector<const std::byte*>& rows) {
  const size_t first = rows.size();
  const size_t stride = input.target.row_stride() * sizeof(float);
  rows.resize(first + input.target.rows());
  for (size_t i = first; i < rows.size(); ++i)
    rows[i] = std::as_bytes(input.values).data() + (i - first) * stride;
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
    EMBANK_RETURN_IF_ERROR(write->CheckRows());
  }
  // A shard would find an overflow too late to spare the other shards.
  write->Plan(layout, may_pool && write->are_sums_finite_);
  if (write->table().entry.spec.max_rows != 0)
    EMBANK_RETURN_IF_ERROR(write->FitToShares(layout.partitioner()));
  return write;
}

// A partition spares only the rows of the request at hand, so it must get all of its own in one.
absl::Status TableWrite::FitToShares(Partitioner partitioner) {
  const RowShares shares(table().entry.spec, partitioner.partitions());
  if (std::cmp_greater(plan_->units(), shares.least())) {
    std::vector<size_t> rows = plan_->CountByPartition(partitioner);
    if (plan_->pooled() && !shares.CheckWrite(rows).ok()) {
      std::ranges::fill(rows, 0);
      for (const int64_t id : Dedup(ids_).ids) ++rows[partitioner.Partition(id)];
    }
    EMBANK_RETURN_IF_ERROR(shares.CheckWrite(rows));
  }
  const std::optional<uint32_t> runs = FewestRuns(std::array{&std::as_const(*plan_)}, partitioner);
  if (!runs) {
    return absl::InvalidArgumentError(
        "with max_rows, a write has at most 16 MiB and 262,144 IDs for one partition");
  }
  if (*runs > 1) plan_->SortIntoRuns(partitioner, *runs);
  return absl::OkStatus();
}

// A shard sums an ID's gradients exactly as the client would, provided that it gets all of them in
// one request. So a large pooled batch is cut between partitions.
void TableWrite::Plan(const Layout& layout, bool may_pool) {
  // A handle is for one item's IDs, and not for several end to end.
  const std::optional<IdPlan> handle =
      inputs_.size() == 1 ? inputs_.front()->target.plan : std::nullopt;
  const Batch batch{ids_, table().row_bytes(), bags_, scales_};
  const PlanHandles handles{handle, table().default_plan};
  if (plan_.emplace(batch, Destinations::Of(layout), may_pool, handles).pooled()) {
    if (const std::optional<uint32_t> runs =
            FewestRuns(std::array{&std::as_const(*plan_)}, layout.partitioner())) {
      plan_->SortIntoRuns(layout.partitioner(), *runs);
      return;
    }
    plan_.emplace(batch, Destinations::Of(layout), false, handles);
  }
  std::vector<const std::byte*> bag_rows(bags_.size());
  for (size_t i = 0; i < bag_rows.size(); ++i) bag_rows[i] = rows_[bags_[i]];
  merged_.emplace(plan_->deduped(), plan_->repeats(), bag_rows.empty() ? rows_ : bag_rows, scales_,
                  table().dim(), merge_);
}

absl::Status TableWrite::AboutInput(size_t index, const absl::Status& status) const {
  if (status.ok() || inputs_.size() == 1) return status;
  return About(absl::StrCat("item ", index + 1, " of its ", inputs_.size()), status);
}

absl::Status TableWrite::CheckArguments() {
  if (merge_ == Merge::kSum) EMBANK_RETURN_IF_ERROR(CheckTrains(table().entry.spec));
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
    if (input.beta1)
      EMBANK_RETURN_IF_ERROR(ValidateBeta1(*input.beta1, table().entry.spec.optimizer));
    if (input.beta1 != beta1())
      return absl::InvalidArgumentError("one step cannot have two values of beta1");
    ids += std::ssize(input.target.ids);
    rows += static_cast<int64_t>(input.target.rows());
  }
  if (std::max(ids, rows) > kMaxBatchIds) {
    return absl::InvalidArgumentError(
        absl::StrCat("one step takes at most ", kMaxBatchIds, " IDs, and as many bags"));
  }
  return absl::OkStatus();
}

absl::StatusOr<float> TableWrite::LargestValue() const {
  float largest = 0;
  std::span<const std::byte* const> rest = rows_;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Target& target = inputs_[i]->target;
    const absl::StatusOr<float> own = LargestFinite(
        rest.first(target.rows()), table().dim(), merge_ == Merge::kSum ? "gradient" : "value",
        target.bags ? std::span<const int64_t>() : target.ids);
    EMBANK_RETURN_IF_ERROR(AboutInput(i, own.status()));
    largest = std::max(largest, *own);
    rest = rest.subspan(target.rows());
  }
  return largest;
}

absl::Status TableWrite::CheckRows() {
  if (std::exchange(are_rows_checked_, true)) return absl::OkStatus();
  EMBANK_ASSIGN_OR_RETURN(const double largest, LargestValue());
  EMBANK_RETURN_IF_ERROR(CheckStorable(table().entry.spec.dtype, table().dim(), rows_, ids_));
  const double scale = scales_.empty() ? 1 : MaxMagnitude(scales_);
  are_sums_finite_ =
      merge_ == Merge::kKeepLast || largest * scale * static_cast<double>(ids_.size()) < kSafeSum;
  return absl::OkStatus();
}

absl::Status TableWrite::CheckSums() {
  EMBANK_RETURN_IF_ERROR(CheckRows());
  if (are_sums_finite_) return absl::OkStatus();
  const Buffer sum = AllocateBuffer(table().row_bytes());
  for (uint32_t unit = 0; unit < plan_->units(); ++unit)
    EMBANK_RETURN_IF_ERROR(Fill({&unit, 1}, sum.get()));
  are_sums_finite_ = true;
  return absl::OkStatus();
}

void TableWrite::Concatenate() {
  bool has_bags = false;
  bool has_scales = false;
  for (const WriteArguments* input : inputs_) {
    if (!input->target.NeedsPooling()) continue;
    has_bags = true;
    has_scales = has_scales || input->target.is_mean() || !input->target.weights().empty();
  }
  for (const WriteArguments* input : inputs_) {
    const Target& target = input->target;
    if (inputs_.size() > 1)
      joined_ids_.insert(joined_ids_.end(), target.ids.begin(), target.ids.end());
    if (has_scales) AppendScales(target, scales_);
    const auto first_row = static_cast<uint32_t>(rows_.size());
    AppendRows(*input, rows_);
    if (!has_bags) continue;
    size_t position = bags_.size();
    bags_.resize(position + target.ids.size());
    for (uint32_t row = 0; row < target.rows(); ++row) {
      const size_t size = target.bags ? target.BagSize(row) : 1;
      std::fill_n(bags_.data() + std::exchange(position, position + size), size, first_row + row);
    }
  }
  ids_ = inputs_.size() > 1 ? joined_ids_ : inputs_.front()->target.ids;
}

absl::Status TableWrite::Fill(std::span<const uint32_t> indexes, std::byte* out) const {
  if (!merged_) {
    const size_t row_bytes = plan_->row_bytes();
    for (size_t i = 0; i < indexes.size(); ++i) {
      memcpy(out + i * row_bytes, rows_[indexes[i]], row_bytes);
    }
    return absl::OkStatus();
  }
  merged_->Write(indexes, out);
  if (are_sums_finite_) return absl::OkStatus();
  absl::Status checked = merged_->Check(indexes, out);
  if (!checked.ok()) EMBANK_RETURN_IF_ERROR(LargestValue().status());
  return checked;
}

}  // namespace embank::internal
