#include "server/writes/gradients.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/rows/batch_checks.h"
#include "common/rows/dedup.h"
#include "common/rows/row_ops.h"
#include "embank/limits.h"

namespace embank {
namespace {

// Calls visit(gradients, position) for each ID that counts, in order.
template <typename Visit>
void ForEachGradient(std::span<const GradientSource> sources, Partitioner partitioner,
                     Visit visit) {
  for (const auto& [gradients, only] : sources) {
    for (size_t i = 0; i < gradients->ids.size(); ++i) {
      if (only == nullptr || only->Has(partitioner.Partition(gradients->ids[i])))
        visit(*gradients, i);
    }
  }
}

// No sum, and no step on the way to one, is larger.
double BoundOfSums(std::span<const GradientSource> sources) {
  double bound = 0;
  for (const auto& [gradients, only] : sources) {
    const double weight = gradients->weights.empty() ? 1 : MaxMagnitude(gradients->weights);
    bound += weight * gradients->largest * static_cast<double>(gradients->ids.size());
  }
  return bound;
}

absl::Status CheckEverySum(const RowBatch& batch, const Deduped& deduped) {
  std::vector<float> sum(batch.table->spec().dim);
  for (uint32_t i = 0; i < deduped.ids.size(); ++i) {
    SumGroups({batch.starts, batch.rows, batch.scales}, {&i, 1}, sum.size(),
              std::as_writable_bytes(std::span(sum)).data());
    if (std::isfinite(MaxMagnitude(sum))) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the gradients of ID ", deduped.ids[i], ", first at position ",
        std::ranges::find(deduped.inverse, i) - deduped.inverse.begin(), ", sum to infinity"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RowBatch> SumGradients(std::shared_ptr<StoredTable> table, WriteId id,
                                      std::span<const GradientSource> sources, float factor) {
  const Partitioner partitioner = table->partitioner();
  std::vector<int64_t> joined;
  std::span<const int64_t> ids = sources[0].gradients->ids;
  if (sources.size() > 1 || sources[0].only != nullptr) {
    size_t most = 0;
    for (const GradientSource& source : sources) most += source.gradients->ids.size();
    if (most > kMaxBatchIds) {
      return absl::InvalidArgumentError(
          "the ranks bring one shard over 2^31 IDs at once; use smaller batches, or more shards");
    }
    joined.reserve(most);
    ForEachGradient(sources, partitioner,
                    [&](const Gradients& from, size_t i) { joined.push_back(from.ids[i]); });
    ids = joined;
  }
  const Deduped deduped = Dedup(ids);
  absl::StatusOr<Selection> selection = table->Select(deduped.ids);
  if (!selection.ok()) return table->Select(ids).status();  // With the true position.
  RowBatch batch{std::move(table), id, *std::move(selection),
                 std::vector<const std::byte*>(ids.size())};
  batch.has_bags = std::ranges::any_of(
      sources, [](const GradientSource& one) { return !one.gradients->bags.empty(); });

  const auto is_weighted = [](const GradientSource& one) {
    return !one.gradients->weights.empty();
  };
  const bool is_scaled = factor != 1 || std::ranges::any_of(sources, is_weighted);
  const auto row_of = [](const Gradients& from, size_t i) {
    return from.rows[from.bags.empty() ? i : from.bags[i]];
  };
  size_t position = 0;
  if (!is_scaled && deduped.ids.size() == ids.size()) {
    ForEachGradient(sources, partitioner, [&](const Gradients& from, size_t i) {
      batch.rows[position++] = row_of(from, i);
    });
    return batch;
  }

  // Entry d + 1 starts as the beginning of group d, and filling the group moves it to the end.
  batch.starts.resize(deduped.ids.size() + 2);
  for (const uint32_t distinct : deduped.inverse) ++batch.starts[distinct + 2];
  std::partial_sum(batch.starts.begin(), batch.starts.end(), batch.starts.begin());
  batch.scales.resize(is_scaled ? ids.size() : 0);
  ForEachGradient(sources, partitioner, [&](const Gradients& from, size_t i) {
    const uint32_t place = batch.starts[deduped.inverse[position++] + 1]++;
    batch.rows[place] = row_of(from, i);
    if (is_scaled) batch.scales[place] = from.weights.empty() ? factor : factor * from.weights[i];
  });
  batch.starts.pop_back();
  if (!(BoundOfSums(sources) * factor < kSafeSum))
    EMBANK_RETURN_IF_ERROR(CheckEverySum(batch, deduped));
  return batch;
}

}  // namespace embank
