#include "server/replication/replay.h"

#include <algorithm>
#include <utility>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/rows/dedup.h"
#include "common/threads/parallel.h"
#include "server/writes/removals.h"
#include "server/writes/row_write.h"

namespace embank {
namespace {

absl::Status Malformed() { return absl::InvalidArgumentError("the entry is malformed"); }

ChangeKind KindOf(const v1::Entry::Item& item) { return static_cast<ChangeKind>(item.kind()); }

WriteId IdOfMark(const v1::Entry::Mark& mark) {
  return {mark.writer(), mark.sequence(), mark.begun()};
}

PartitionSet PartitionsOfMark(const v1::Entry::Mark& mark, const PartitionSet& within) {
  PartitionSet set = within;
  if (mark.partitions().empty()) return set;
  for (int i = 0; i < std::ssize(set.words()); ++i)
    set.words()[i] &= i < mark.partitions_size() ? mark.partitions(i) : 0;
  return set;
}

absl::Status CheckItem(const v1::Entry::Item& item, const TableSpec& spec) {
  if (item.step() < 0 || item.age() < 0 || std::max(item.step(), item.age()) > kMostEntryStep)
    return Malformed();
  if (item.has_beta1()) EMBANK_RETURN_IF_ERROR(ValidateBeta1(item.beta1(), spec.optimizer));
  return KindOf(item) == ChangeKind::kUpdate ? CheckTrains(spec) : absl::OkStatus();
}

// Leaves the rows of the partitions whose flags are set.
void KeepRows(std::span<const uint8_t> flags, std::vector<int64_t>& ids, RowBatch& batch) {
  const RowBatch all{nullptr,
                     {},
                     {},
                     std::exchange(batch.rows, {}),
                     std::exchange(batch.starts, {}),
                     std::exchange(batch.scales, {})};
  if (!all.starts.empty()) batch.starts.push_back(0);
  size_t kept = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (flags[batch.table->partitioner().Partition(ids[i])] == 0) continue;
    ids[kept++] = ids[i];
    const size_t end = all.starts.empty() ? std::min(i + 1, all.rows.size()) : all.starts[i + 1];
    for (size_t row = all.starts.empty() ? i : all.starts[i]; row < end; ++row) {
      batch.rows.push_back(all.rows[row]);
      if (!all.scales.empty()) batch.scales.push_back(all.scales[row]);
    }
    if (!all.starts.empty()) batch.starts.push_back(batch.rows.size());
  }
  ids.resize(kept);
}

std::unique_ptr<Change> MakeChange(const v1::Entry::Item& item, RowBatch batch,
                                   std::vector<uint32_t> partitions) {
  switch (KindOf(item)) {
    case ChangeKind::kUpdate:
      return std::make_unique<RowUpdate>(
          std::move(batch), item.step(), item.lr(),
          item.has_beta1() ? std::optional(item.beta1()) : std::nullopt);
    case ChangeKind::kAssignment:
      return std::make_unique<RowAssignment>(std::move(batch), item.step());
    case ChangeKind::kRecords:
      return std::make_unique<RecordWrite>(std::move(batch));
    case ChangeKind::kInitialization:
      return std::make_unique<RowInitialization>(std::move(batch));
    case ChangeKind::kDeletion:
      return std::make_unique<Deletion>(batch.table, batch.id, std::move(batch.selection));
    case ChangeKind::kEviction:
      return std::make_unique<Eviction>(batch.table, batch.id, std::move(partitions), item.step(),
                                        item.idle_steps());
    case ChangeKind::kCompaction:
      break;
  }
  return std::make_unique<Compaction>(batch.table, std::move(partitions));
}

}  // namespace

size_t EntryRowBytes(ChangeKind kind, const TableSpec& spec) {
  if (kind == ChangeKind::kRecords) return WholeRecordBytes(spec);
  return kind == ChangeKind::kUpdate || kind == ChangeKind::kAssignment ? spec.dim * sizeof(float)
                                                                        : 0;
}

absl::StatusOr<std::unique_ptr<EntryReader>> EntryReader::Open(const wire::Message& message) {
  auto reader = std::make_unique<EntryReader>();
  EMBANK_ASSIGN_OR_RETURN(reader->arrays_, wire::Decode(message, reader->header_));
  const size_t count = reader->header_.place_count();
  if (count * sizeof(failover::Place) > reader->arrays_.ids.remaining() ||
      reader->header_.items_size() > kMaxRequestParts)
    return Malformed();
  reader->places_ = reader->arrays_.ids.Read<failover::Place>(count);
  if (std::ranges::adjacent_find(reader->places_, std::greater_equal(),
                                 &failover::Place::partition) != reader->places_.end())
    return Malformed();
  return reader;
}

absl::Status EntryReader::ReadItems(const Holdings& holdings) {
  for (const v1::Entry::Item& proto : header_.items()) {
    const size_t ids = proto.id_count();
    const size_t terms = proto.term_count();
    const size_t offsets = terms == 0 ? 0 : ids + terms;
    const size_t scales = proto.scaled() ? terms : 0;
    if (!v1::Entry::Kind_IsValid(proto.kind()) || ids * sizeof(int64_t) > arrays_.ids.remaining() ||
        offsets * sizeof(uint32_t) > arrays_.offsets.remaining() ||
        scales * sizeof(float) > arrays_.weights.remaining() ||
        size_t{proto.row_count()} * proto.row_bytes() > arrays_.values.remaining())
      return Malformed();
    Item item{&proto, holdings.Find(proto.table_id()), arrays_.ids.Read<int64_t>(ids)};
    item.starts = arrays_.offsets.Read<uint32_t>(offsets);
    item.scales = arrays_.weights.Read<float>(scales);
    if (proto.row_bytes() > 0)
      item.rows = arrays_.values.Rows(proto.row_count(), proto.row_bytes());
    const Fence fence = holdings.FenceOf(proto.table_id());
    if (!item.table || item.table->salt() != proto.salt() ||
        (proto.restore() != 0 && proto.restore() != (fence.restoring ? ~fence.epoch : fence.epoch)))
      continue;
    EMBANK_RETURN_IF_ERROR(ReadRows(item));
    row_bytes_ += ids * item.table->format().weight_bytes;
    items_.push_back(std::move(item));
  }
  return absl::OkStatus();
}

// Until here, `starts` has the item's offsets as they came, and `rows` each row once.
absl::Status EntryReader::ReadRows(Item& item) {
  const v1::Entry::Item& proto = *item.proto;
  const TableSpec& spec = item.table->spec();
  EMBANK_RETURN_IF_ERROR(CheckItem(proto, spec));
  EMBANK_RETURN_IF_ERROR(CheckIds(item.ids, spec.rows));
  if (proto.row_bytes() != EntryRowBytes(KindOf(proto), spec)) return Malformed();
  const bool may_add_rows = spec.grow && KindOf(proto) != ChangeKind::kDeletion;
  if (may_add_rows && Dedup(item.ids).ids.size() != item.ids.size()) return Malformed();
  if (item.starts.empty())
    return proto.row_bytes() == 0 || item.rows.size() == item.ids.size() ? absl::OkStatus()
                                                                         : Malformed();

  const std::vector<const std::byte*> shared = std::exchange(item.rows, {});
  item.rows.reserve(proto.term_count());
  for (const uint32_t row : std::span(item.starts).subspan(item.ids.size())) {
    if (row >= shared.size()) return Malformed();
    item.rows.push_back(shared[row]);
  }
  item.starts.resize(item.ids.size());
  item.starts.insert(item.starts.begin(), 0);
  const bool is_sound = KindOf(proto) == ChangeKind::kUpdate &&
                        std::ranges::is_sorted(item.starts) &&
                        item.starts.back() == item.rows.size();
  return is_sound ? absl::OkStatus() : Malformed();
}

void EntryReader::Apply(std::span<const uint32_t> partitions, bool is_primary) {
  if (items_.empty() || partitions.empty()) return;
  const PartitionSet all(items_[0].table->partitioner().partitions(), partitions);
  ParallelTry(items_.size(), row_bytes_, [&](size_t i) {
    ApplyItem(items_[i], all, is_primary);
    return absl::OkStatus();
  }).IgnoreError();
}

void EntryReader::ApplyItem(Item& item, const PartitionSet& partitions, bool is_primary) {
  const v1::Entry::Item& proto = *item.proto;
  const Partitioner partitioner = item.table->partitioner();
  const PartitionSet own = PartitionsOfMark(proto.write(), partitions);
  std::vector<uint32_t> listed = own.Members();
  std::vector<uint8_t> flags(partitioner.partitions());
  for (const uint32_t partition : listed) flags[partition] = 1;

  RowBatch batch{item.table,           IdOfMark(proto.write()), {},
                 std::move(item.rows), std::move(item.starts),  std::move(item.scales)};
  absl::StatusOr<Selection> selection = Selection::Sort(item.ids, partitioner, flags);
  if (!selection.ok()) {
    KeepRows(flags, item.ids, batch);
    selection = Selection::Sort(item.ids, partitioner, flags);
  }
  batch.selection = *std::move(selection);
  for (const v1::Entry::Mark& mark : proto.marks())
    item.table->marks().Add(IdOfMark(mark), PartitionsOfMark(mark, partitions));
  const std::unique_ptr<Change> change = MakeChange(proto, std::move(batch), std::move(listed));
  change->SetReplay({proto.age(), is_primary});
  change->Apply();
}

}  // namespace embank
