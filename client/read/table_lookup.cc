#include "client/read/table_lookup.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/rows/batch_checks.h"
#include "common/rows/prefetch.h"
#include "common/rows/row_ops.h"
#include "common/threads/parallel.h"

namespace embank::internal {

TableLookup::TableLookup(const LookupArguments& arguments, const Layout& layout,
                         bool pool_on_shards)
    : target_(arguments.target),
      out_(arguments.out),
      bags_(target_.bags ? BagOfEachPosition(target_.offsets(), target_.ids.size())
                         : std::vector<uint32_t>()),
      plan_({target_.ids, target_.table->row_bytes(), bags_, target_.weights()},
            Destinations::Of(layout), pool_on_shards, {target_.plan, target_.table->default_plan}) {
  if (plan_.pooled()) {
    std::fill(out_.begin(), out_.end(), 0.0F);
  } else if (target_.bags) {
    distinct_rows_ = AllocateBuffer(plan_.units() * plan_.row_bytes());
  }
}

void TableLookup::Accept(std::span<const uint32_t> indexes,
                         std::span<const std::byte* const> rows) {
  // No two rows of a share have the same index, so ranges of them write to different places.
  ParallelFor(rows.size(), plan_.row_bytes(), [&](size_t begin, size_t end) {
    Place(indexes.subspan(begin, end - begin), rows.subspan(begin, end - begin));
  });
}

void TableLookup::Place(std::span<const uint32_t> indexes, std::span<const std::byte* const> rows) {
  std::byte* const out = std::as_writable_bytes(out_).data();
  const size_t row_bytes = plan_.row_bytes();
  if (plan_.pooled()) {
    AddRows(rows, indexes, target_.table->dim(), out);
  } else if (target_.bags) {
    for (size_t i = 0; i < rows.size(); ++i) {
      memcpy(distinct_rows_.get() + indexes[i] * row_bytes, rows[i], row_bytes);
    }
  } else {
    const Repeats& repeats = plan_.repeats();
    const RowPrefetcher prefetcher(row_bytes);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i + prefetcher.distance() < rows.size()) {
        prefetcher.Fetch(out + repeats.Of(indexes[i + prefetcher.distance()])[0] * row_bytes);
      }
      for (uint32_t position : repeats.Of(indexes[i])) {
        memcpy(out + position * row_bytes, rows[i], row_bytes);
      }
    }
  }
}

void TableLookup::FillRepeats() {
  const size_t count = target_.ids.size();
  std::byte* const out = std::as_writable_bytes(out_).data();
  const size_t row_bytes = plan_.row_bytes();
  const std::vector<uint32_t>& inverse = plan_.deduped().inverse;
  const Repeats& repeats = plan_.repeats();
  if (plan_.units() == count) return;
  ParallelFor(count, (count - plan_.units()) * row_bytes / count, [&](size_t begin, size_t end) {
    for (size_t position = begin; position < end; ++position) {
      const size_t first = repeats.Of(inverse[position])[0];
      if (first != position) memcpy(out + position * row_bytes, out + first * row_bytes, row_bytes);
    }
  });
}

void TableLookup::Finish() {
  if (placed_) FillRepeats();
  if (target_.bags && !plan_.pooled()) PoolDistinctRows();
  if (!target_.is_mean()) return;
  const size_t dim = target_.table->dim();
  for (size_t bag = 0; bag < target_.offsets().size(); ++bag) {
    const auto size = static_cast<float>(std::max<size_t>(target_.BagSize(bag), 1));
    for (float& value : out_.subspan(bag * dim, dim)) value /= size;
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
  SumGroups({starts, rows, target_.weights()}, all_bags, target_.table->dim(),
            std::as_writable_bytes(out_).data());
}

}  // namespace embank::internal
