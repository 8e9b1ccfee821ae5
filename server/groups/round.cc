#include "server/groups/round.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/writes/gradients.h"
#include "server/writes/row_write.h"

namespace embank {
namespace {

// The update that the ranks' gradients add up to.
class RoundUpdate final : public RowUpdate {
 public:
  RoundUpdate(RowBatch batch, WriteId group, int64_t step, const GroupPart::Item& item,
              const CompleteRound& round)
      : RowUpdate(std::move(batch), step, item.lr, item.beta1), group_(group), round_(round) {}

  ChangeFacts Facts() const override {
    ChangeFacts facts = RowUpdate::Facts();
    for (const auto& [contribution, partitions] : round_.sources)
      facts.marks.emplace_back(MarkOf(*contribution->part), partitions);
    facts.marks.emplace_back(group_, round_.partitions);
    return facts;
  }

  // Each rank's join ID is marked too, which tells a repeat of this round from another client's
  // round of the same number. They come first, so that no partition has the group's mark without
  // them. The group's comes last for the partitions without IDs, which the update does not mark.
  int64_t Apply() override {
    for (const auto& [contribution, partitions] : round_.sources)
      table().marks().Add(MarkOf(*contribution->part), partitions);
    RowUpdate::Apply();
    table().marks().Add(group_, round_.partitions);
    return 0;
  }

 private:
  WriteId MarkOf(const GroupPart& part) const {
    return {part.from.join_id, group_.sequence, part.begun};
  }

  const WriteId group_;
  const CompleteRound& round_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Change>> CompleteRound::Combine() const {
  const GroupPart& first = *sources[0].contribution->part;
  const GroupPart::Item& item = *sources[0].contribution->item;
  WriteId group{first.from.writer(), item.round, first.group_begun()};
  int64_t step = 0;
  std::vector<GradientSource> gradients;
  gradients.reserve(sources.size());
  for (const auto& [contribution, counted] : sources) {
    const GroupPart& part = *contribution->part;
    group.begun = LaterBegun(group.begun, part.group_begun());
    step = std::max(step, contribution->item->step);
    gradients.push_back(
        {&contribution->item->gradients, counted.Includes(part.partitions) ? nullptr : &counted});
  }
  const float factor = first.from.mean ? 1 / static_cast<float>(first.from.world_size) : 1;
  EMBANK_ASSIGN_OR_RETURN(RowBatch batch, SumGradients(item.table, group, gradients, factor));
  auto update = std::make_unique<RoundUpdate>(std::move(batch), group, step, item, *this);
  EMBANK_RETURN_IF_ERROR(update->Reserve());
  return update;
}

Round::Round(Key key, const Contribution& first)
    : key_(std::move(key)),
      partition_count_(first.item->table->partitioner().partitions()),
      first_rank_(first.part->from.rank),
      world_size_(first.part->from.world_size),
      mean_(first.part->from.mean),
      lr_(first.item->lr),
      beta1_(first.item->beta1) {}

absl::Status Round::Add(Contribution& contribution) {
  const GroupRank& from = contribution.part->from;
  by_rank_[from.rank].push_back(&contribution);
  contribution.round = this;
  if (from.world_size == world_size_ && from.mean == mean_ && contribution.item->lr == lr_ &&
      contribution.item->beta1 == beta1_)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("ranks ", first_rank_, " and ", from.rank, " of group ", Quote(from.group),
                   " differ in world_size, reduce, beta1 or the learning rate"));
}

void Round::Remove(Contribution& contribution) {
  const auto found = by_rank_.find(contribution.part->from.rank);
  found->second.erase(std::ranges::find(found->second, &contribution));
  if (found->second.empty()) by_rank_.erase(found);
  contribution.round = nullptr;
}

PartitionSet Round::Committing(const PartitionSet& partitions, const uint64_t* join_id) const {
  PartitionSet found(partition_count_);
  for (const CompleteRound* complete : committing_) {
    if (join_id == nullptr) {
      found |= complete->partitions;
      continue;
    }
    for (const auto& [contribution, counted] : complete->sources) {
      if (contribution->part->from.join_id == *join_id) found |= counted;
    }
  }
  return found &= partitions;
}

PartitionSet Round::OpenPartitionsOf(const Contributions& contributions) const {
  PartitionSet open(partition_count_);
  for (const Contribution* contribution : contributions) open |= contribution->open;
  return open;
}

std::optional<CompleteRound> Round::FindComplete(const Contribution& latest) {
  if (by_rank_.size() < world_size_) return std::nullopt;
  CompleteRound complete{this, latest.open - Committing(latest.open, nullptr)};
  for (const auto& [rank, contributions] : by_rank_) {
    complete.partitions &= OpenPartitionsOf(contributions);
    if (complete.partitions.empty()) return std::nullopt;
  }
  complete.sources.reserve(world_size_);
  for (uint32_t rank = 0; rank < world_size_; ++rank) {
    // Two calls may have brought a partition. Only the later one counts.
    const Contributions& contributions = by_rank_.at(rank);
    PartitionSet rest = complete.partitions;
    for (auto one = contributions.rbegin(); one != contributions.rend(); ++one) {
      PartitionSet counted = rest & (*one)->open;
      if (counted.empty()) continue;
      rest -= counted;
      complete.sources.push_back({*one, std::move(counted)});
    }
  }
  return complete;
}

void Round::EndCommit(const CompleteRound& complete) {
  committing_.erase(std::remove(committing_.begin(), committing_.end(), &complete),
                    committing_.end());
}

void Round::FlagMissingRanks(const PartitionSet& partitions, std::vector<bool>& missing) const {
  const PartitionSet wanted = partitions - Committing(partitions, nullptr);
  for (uint32_t rank = 0; rank < missing.size(); ++rank) {
    const auto found = by_rank_.find(rank);
    if (found == by_rank_.end() || !OpenPartitionsOf(found->second).Includes(wanted))
      missing[rank] = true;
  }
}

}  // namespace embank
