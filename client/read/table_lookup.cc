#include "client/read/table_lookup.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "common/rows/batch_checks.h"
#include "common/rows/prefetch.h"
#include "common/rows/row_ops.h"
#include "common/threads/parallel.h"

namespace embank::internal {

TableLookup::TableLookup(const LookupArguments& arguments, const Layout& layout,
                         bool pool_on_shards)
    : target_(arguments.target),
      out_(arguments.out),
      has_bags_(target_.NeedsPooling()),
      bags_(has_bags_ ? BagOfEachPosition(target_.offsets(), target_.ids.size())
                      : std::vector<uint32_t>()),
      plan_({target_.ids, target_.table->row_bytes(), bags_, target_.weights()},
            Destinations::Of(layout), pool_on_shards, {target_.plan, target_.table->default_plan}) {
  if (target_.plan) PlanSlot::Of(*target_.plan).set_pooled(plan_.pooled());
  if (has_bags_ && !plan_.pooled())
    distinct_rows_ = AllocateBuffer(plan_.units() * plan_.row_bytes());
}

// Just before the partial sums are added, so that they find the rows in cache.
void TableLookup::ZeroOnce() {
  if (!plan_.pooled() || std::exchange(is_zeroed_, true)) return;
  for (size_t bag = 0; bag < target_.rows(); ++bag) memset(Row(bag), 0, plan_.row_bytes());
}

void TableLookup::Accept(std::span<const uint32_t> indexes,
                         std::span<const std::byte* const> rows) {
  ZeroOnce();
  // No two rows of a share have the same index, so ranges of them write to different places.
  ParallelFor(rows.size(), plan_.row_bytes(), [&](size_t begin, size_t end) {
    Place(indexes.subspan(begin, end - begin), rows.subspan(begin, end - begin));
  });
}

void TableLookup::Place(std::span<const uint32_t> indexes, std::span<const std::byte* const> rows) {
  const size_t row_bytes = plan_.row_bytes();
  if (plan_.pooled()) {
    AddRows(rows, indexes, target_.table->dim(), Row(0), target_.row_stride());
  } else if (has_bags_) {
    for (size_t i = 0; i < rows.size(); ++i) {
      memcpy(distinct_rows_.get() + indexes[i] * row_bytes, rows[i], row_bytes);
    }
  } else {
    const Repeats& repeats = plan_.repeats();
    const RowPrefetcher prefetcher(row_bytes);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i + prefetcher.distance() < rows.size()) {
        prefetcher.Fetch(Row(repeats.Of(indexes[i + prefetcher.distance()])[0]));
      }
      for (uint32_t position : repeats.Of(indexes[i])) {
        memcpy(Row(position), rows[i], row_bytes);
      }
    }
  }
}

void TableLookup::FillRepeats() {
  const size_t count = target_.ids.size();
  const size_t row_bytes = plan_.row_bytes();
  const std::vector<uint32_t>& inverse = plan_.deduped().inverse;
  const Repeats& repeats = plan_.repeats();
  if (plan_.units() == count) return;
  ParallelFor(count, (count - plan_.units()) * row_bytes / count, [&](size_t begin, size_t end) {
    for (size_t position = begin; position < end; ++position) {
      const size_t first = repeats.Of(inverse[position])[0];
      if (first != position) memcpy(Row(position), Row(first), row_bytes);
    }
  });
}

void TableLookup::Finish() {
  if (placed_) FillRepeats();
  if (!has_bags_) return;
  if (!plan_.pooled()) PoolDistinctRows();
  if (!target_.is_mean()) return;
  const size_t dim = target_.table->dim();
  for (size_t bag = 0; bag < target_.offsets().size(); ++bag) {
    const auto size = static_cast<float>(std::max<size_t>(target_.BagSize(bag), 1));
    for (float& value : out_.subspan(bag * target_.row_stride(), dim)) value /= size;
  }
}

void TableLookup::PoolDistinctRows() {
  std::vector<uint32_t> starts(target_.offsets().begin(), target_.offsets().end());
  std::vector<uint32_t> all_bags(starts.size());
  std::iota(all_bags.begin(), all_bags.end(), 0);
  starts.push_back(static_cast<uint32_t>(target_.ids.size()));
  std::vector<const std::byte*> rows(target_.ids.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i] = distinct_rows_.get() + plan_.deduped().inverse[i] * plan_.row_bytes();
  }
  SumGroups({starts, rows, target_.weights()}, all_bags, target_.table->dim(), Row(0),
            target_.row_stride());
}

}  // namespace embank::internal
