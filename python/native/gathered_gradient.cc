#include "python/native/gathered_gradient.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/rows/batch_checks.h"
#include "common/rows/dedup.h"
#include "common/rows/row_ops.h"

namespace embank::python {
namespace {

// Bags take more memory with each backward pass, and rows only with each new ID.
constexpr size_t kMostPooledBytes = size_t{256} << 20;

std::span<float> FloatsOf(const Buffer& buffer, size_t count) {
  return {reinterpret_cast<float*>(buffer.get()), count};
}

void AppendOutput(const OutputGradient& gradient, RowSum& sum) {
  const Feature& feature = *gradient.feature;
  sum.ReserveMore(feature.ids.size());
  for (size_t index = 0; index < feature.rows(); ++index) {
    const float* const row = gradient.values + static_cast<int64_t>(index) * gradient.stride;
    if (feature.bounds.empty()) {
      if (feature.ids[index] != feature.padding) sum.Append(feature.ids[index], row);
      continue;
    }
    const int64_t begin = feature.bounds[index];
    const int64_t end = feature.bounds[index + 1];
    for (int64_t i = begin; i < end; ++i) {
      if (feature.mean) {
        sum.Append(feature.ids[i], row, 1 / static_cast<float>(end - begin));
      } else if (feature.weights.empty()) {
        sum.Append(feature.ids[i], row);
      } else {
        sum.Append(feature.ids[i], row, feature.weights[i]);
      }
    }
  }
}

}  // namespace

bool GatheredGradient::is_finite() const { return std::isfinite(rows_->largest); }

size_t GatheredGradient::CountDistinct() const {
  std::vector<int64_t> ids = rows_->ids;
  for (const PooledTerm& term : pooled_)
    ids.insert(ids.end(), term.feature->ids.begin(), term.feature->ids.end());
  return Dedup(ids).ids.size();
}

double GatheredGradient::Bound() const {
  double bound = rows_->largest;
  for (const PooledTerm& term : pooled_) bound += term.bound;
  return bound;
}

// It copies the rows, because a program may use its gradient's buffer again.
std::optional<GatheredGradient::PooledTerm> GatheredGradient::Keep(
    const OutputGradient& gradient) const {
  const Feature& feature = *gradient.feature;
  if (!feature.was_pooled()) return std::nullopt;
  Buffer values = AllocateBuffer(feature.rows() * dim_ * sizeof(float));
  std::vector<const std::byte*> rows(feature.rows());
  for (size_t bag = 0; bag < rows.size(); ++bag)
    rows[bag] = reinterpret_cast<const std::byte*>(gradient.values +
                                                   static_cast<int64_t>(bag) * gradient.stride);
  std::vector<std::byte*> copies(rows.size());
  for (size_t bag = 0; bag < rows.size(); ++bag)
    copies[bag] = values.get() + bag * dim_ * sizeof(float);
  CopyRows(rows, copies, dim_, Writing::kCached);
  const double weight = feature.weights.empty() ? 1 : MaxMagnitude(feature.weights);
  const double largest = MaxMagnitude(values.get(), rows.size() * dim_);
  return PooledTerm{gradient.feature, std::move(values),
                    largest * weight * static_cast<double>(feature.ids.size())};
}

void GatheredGradient::Add(std::span<const OutputGradient> gradients) {
  std::vector<OutputGradient> unpooled;
  for (const OutputGradient& gradient : gradients) {
    if (std::optional<PooledTerm> term = Keep(gradient)) {
      pooled_.push_back(*std::move(term));
    } else {
      unpooled.push_back(gradient);
    }
  }
  AddToRows(unpooled);
  size_t bytes = 0;
  for (const PooledTerm& term : pooled_)
    bytes +=
        term.feature->rows() * dim_ * sizeof(float) + std::span(term.feature->ids).size_bytes();
  if (!(Bound() < kSafeSum) || (pooled_.size() > 1 && bytes > kMostPooledBytes)) SumBags();
}

void GatheredGradient::AddToRows(std::span<const OutputGradient> gradients) {
  if (gradients.empty()) return;
  RowSum sum;
  const std::vector<int64_t>& earlier = rows_->ids;
  sum.ReserveMore(earlier.size());
  for (size_t i = 0; i < earlier.size(); ++i)
    sum.Append(earlier[i], FloatsOf(rows_->values, 0).data() + i * dim_);
  for (const OutputGradient& gradient : gradients) AppendOutput(gradient, sum);
  plan_ = earlier.empty() && gradients.size() == 1 ? std::optional(gradients[0].feature->plan)
                                                   : std::nullopt;
  rows_ = std::make_shared<RowSum::Result>(sum.Sum(dim_, plan_));
  const auto distinct = std::exchange(rows_->distinct, nullptr);
  if (!plan_ || internal::PlanSlot::Of(*plan_).Held() != distinct)
    internal::PlanSlot::Of(plan_.emplace()).Hold(distinct);
}

void GatheredGradient::SumBags() {
  std::vector<OutputGradient> gradients;
  gradients.reserve(pooled_.size());
  for (const PooledTerm& term : pooled_)
    gradients.push_back(
        {term.feature, FloatsOf(term.values, 0).data(), static_cast<int64_t>(dim_)});
  AddToRows(gradients);
  pooled_.clear();
}

void GatheredGradient::Scale(float factor) {
  if (factor == 1) return;
  // Neither a sum nor a bag's own row may overflow, although that can be larger than any sum.
  if (!(std::abs(factor) <= 1)) {
    double largest = Bound();
    for (const PooledTerm& term : pooled_)
      largest = std::max<double>(largest,
                                 MaxMagnitude(FloatsOf(term.values, term.feature->rows() * dim_)));
    if (!(largest * std::abs(factor) < kSafeSum)) SumBags();
  }
  for (PooledTerm& term : pooled_) {
    for (float& value : FloatsOf(term.values, term.feature->rows() * dim_)) value *= factor;
    term.bound *= std::abs(factor);
  }
  for (float& value : FloatsOf(rows_->values, rows_->ids.size() * dim_)) value *= factor;
  if (!rows_->ids.empty()) rows_->largest *= std::abs(factor);
}

void GatheredGradient::SetValues(std::span<const float> values) {
  if (values.data() != FloatsOf(rows_->values, 0).data()) {
    rows_ = std::make_shared<RowSum::Result>(*rows_);
    rows_->values = AllocateBuffer(values.size_bytes());
    std::ranges::copy(values, FloatsOf(rows_->values, 0).data());
  }
  rows_->largest = MaxMagnitude(values);
}

void GatheredGradient::AppendItems(const Table& table, UpdateOptions options,
                                   std::vector<UpdateItem>& items) const {
  if (!rows_->ids.empty() || pooled_.empty()) {
    items.push_back({plan_ ? table.WithPlan(*plan_) : table,
                     rows_->ids,
                     FloatsOf(rows_->values, rows_->ids.size() * dim_),
                     {},
                     options.lr,
                     options.beta1});
  }
  for (const auto& [feature, values, bound] : pooled_) {
    items.push_back({table.WithPlan(feature->plan), feature->ids,
                     FloatsOf(values, feature->rows() * dim_), feature->bags(), options.lr,
                     options.beta1});
  }
}

}  // namespace embank::python
