#include "client/read/table_lookup.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "common/rows/batch_checks.h"
#include "common/rows/row_ops.h"
#include "common/threads/parallel.h"

namespace embank::internal {
namespace {

// Collects rows to copy, so that the copying loop can look ahead.
class RowCopier {
 public:
  RowCopier(size_t dim, Writing writing) : dim_(dim), writing_(writing) {}
  ~RowCopier() { Flush(); }

  void Copy(const std::byte* from, std::byte* to) {
    from_[count_] = from;
    to_[count_] = to;
    if (++count_ == from_.size()) Flush();
  }

 private:
  void Flush() {
    CopyRows({from_.data(), count_}, {to_.data(), count_}, dim_, writing_);
    count_ = 0;
  }

  const size_t dim_;
  const Writing writing_;
  size_t count_ = 0;
  std::array<const std::byte*, 512> from_;
  std::array<std::byte*, 512> to_;
};

}  // namespace

TableLookup::TableLookup(const LookupArguments& arguments, const Layout& layout,
                         bool pool_on_shards, Writing writing)
    : target_(arguments.target),
      out_(arguments.out),
      writing_(writing),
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
    RowCopier copier(target_.table->dim(), writing_);
    for (size_t i = 0; i < rows.size(); ++i) {
      for (const uint32_t position : repeats.Of(indexes[i])) copier.Copy(rows[i], Row(position));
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
    RowCopier copier(target_.table->dim(), writing_);
    for (size_t position = begin; position < end; ++position) {
      const size_t first = repeats.Of(inverse[position])[0];
      if (first != position) copier.Copy(Row(first), Row(position));
    }
  });
}

void TableLookup::Finish() {
  if (placed_) FillRepeats();
  if (!has_bags_) return;
  if (!plan_.pooled()) PoolDistinctRows();
  target_.TurnSumsIntoMeans(out_);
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
