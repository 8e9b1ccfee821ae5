#include "server/groups/round.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/base/status_macros.h"
#include "common/rows/dedup.h"
#include "common/rows/merged_rows.h"

namespace embank {
namespace {

std::vector<uint32_t> Intersection(std::span<const uint32_t> a, std::span<const uint32_t> b) {
  std::vector<uint32_t> both;
  both.reserve(std::min(a.size(), b.size()));
  std::set_intersection(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(both));
  return both;
}

}  // namespace

bool RoundMarks::Has(uint64_t writer, uint32_t partition) const {
  const auto has = [&](const Writer& one) {
    return one.id == writer &&
           std::binary_search(one.partitions.begin(), one.partitions.end(), partition);
  };
  return has(group) || std::any_of(join_ids.begin(), join_ids.end(), has);
}

RoundUpdate::RoundUpdate(RowBatch batch, int64_t step, double lr, RoundMarks marks)
    : RowUpdate(std::move(batch), step, lr), marks_(std::move(marks)) {}

// The join IDs come first, so that no partition has the group's mark without them. The group's
// comes last for the partitions in which no rank has an ID, which the update itself does not mark.
int64_t RoundUpdate::Apply() {
  Stripes& stripes = table().stripes();
  for (const RoundMarks::Writer& join_id : marks_.join_ids)
    stripes.MarkWritten(join_id.partitions, {join_id.id, marks_.round});
  RowUpdate::Apply();
  stripes.MarkWritten(marks_.group.partitions, {marks_.group.id, marks_.round});
  return 0;
}

std::vector<uint32_t> Round::OpenPartitionsOf(uint32_t rank) const {
  std::vector<uint32_t> open;
  for (const GroupPart::Item* item : by_rank_[rank]) {
    std::vector<uint32_t> either;
    either.reserve(open.size() + item->open.size());
    std::set_union(open.begin(), open.end(), item->open.begin(), item->open.end(),
                   std::back_inserter(either));
    open = std::move(either);
  }
  return open;
}

std::vector<uint32_t> Round::Complete(std::vector<uint32_t> partitions) const {
  if (std::any_of(by_rank_.begin(), by_rank_.end(),
                  [](const auto& items) { return items.empty(); }))
    return {};
  for (uint32_t rank = 0; rank < by_rank_.size(); ++rank)
    partitions = Intersection(partitions, OpenPartitionsOf(rank));
  return partitions;
}

std::vector<uint32_t> Round::MissingRanks(std::span<const uint32_t> partitions) const {
  std::vector<uint32_t> missing;
  for (uint32_t rank = 0; rank < by_rank_.size(); ++rank) {
    const std::vector<uint32_t> open = OpenPartitionsOf(rank);
    if (!std::includes(open.begin(), open.end(), partitions.begin(), partitions.end()))
      missing.push_back(rank);
  }
  return missing;
}

absl::StatusOr<std::unique_ptr<RoundUpdate>> Round::Combine(
    const GroupRank& group, const std::vector<uint32_t>& partitions) const {
  const GroupPart::Item& first = *by_rank_[0][0];
  const Partitioner partitioner = first.table->partitioner();
  RoundMarks marks{first.round, {group.writer(), partitions}};
  RowBatch batch{first.table, {marks.group.id, first.round}, {}, {}};
  std::vector<int64_t> ids;
  int64_t step = 0;
  for (const std::vector<GroupPart::Item*>& items : by_rank_) {
    // A repeated call may have brought a partition twice. Only its last copy counts.
    std::vector<const GroupPart::Item*> source(partitioner.partitions());
    for (const GroupPart::Item* item : items) {
      marks.join_ids.push_back({item->join_id, Intersection(item->open, partitions)});
      for (uint32_t partition : marks.join_ids.back().partitions) source[partition] = item;
    }
    for (const GroupPart::Item* item : items) {
      step = std::max(step, item->step);
      for (size_t i = 0; i < item->ids.size(); ++i) {
        if (source[partitioner.Partition(item->ids[i])] != item) continue;
        ids.push_back(item->ids[i]);
        batch.rows.push_back(item->gradients[i]);
      }
    }
  }

  const Deduped deduped = Dedup(ids);
  const std::vector<float> scales(group.mean ? ids.size() : 0,
                                  1 / static_cast<float>(group.world_size));
  EMBANK_RETURN_IF_ERROR(
      MergeInPlace(deduped, scales, first.table->spec().dim, Merge::kSum, batch.rows, batch.owned));
  EMBANK_ASSIGN_OR_RETURN(batch.selection, first.table->Select(deduped.ids));
  auto update = std::make_unique<RoundUpdate>(std::move(batch), step, first.lr, std::move(marks));
  EMBANK_RETURN_IF_ERROR(update->Reserve());
  return update;
}

void Round::Close(std::span<const uint32_t> partitions) {
  for (const std::vector<GroupPart::Item*>& items : by_rank_) {
    for (GroupPart::Item* item : items) {
      std::erase_if(item->open, [&](uint32_t partition) {
        return std::binary_search(partitions.begin(), partitions.end(), partition);
      });
    }
  }
}

}  // namespace embank
