#include "server/replication/entry_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/model/spec.h"
#include "common/rows/dedup.h"
#include "common/rows/prefetch.h"
#include "common/rows/row_ops.h"
#include "embank/v1/shard.pb.h"
#include "server/replication/replay.h"

namespace embank {
namespace {

constexpr size_t kForTheArraysTags = 64;

// What one entry has of one item.
struct ItemRows {
  std::vector<int64_t> ids;
  std::vector<uint32_t> positions;
  // If an ID's row is a sum of rows that others share, these are as in shard.proto.
  std::vector<uint32_t> offsets;
  std::vector<float> scales;
  std::vector<const std::byte*> shared_rows;
};

size_t BytesOfARow(const EntryItem& item) {
  return EntryRowBytes(item.facts.kind, item.table->spec());
}

// Bags' gradients stay as they are if that is fewer bytes than a sum for each ID.
void ShareRowsIfSmaller(const EntryItem& item, ItemRows& rows) {
  const RowGroups& groups = item.facts.rows;
  std::vector<int64_t> addresses;
  std::vector<uint32_t> offsets;
  std::vector<float> scales;
  offsets.reserve(rows.positions.size());
  for (const uint32_t position : rows.positions) {
    const bool is_alone = groups.starts.empty();
    const uint32_t end = is_alone ? position + 1 : groups.starts[position + 1];
    for (uint32_t i = is_alone ? position : groups.starts[position]; i < end; ++i) {
      addresses.push_back(reinterpret_cast<intptr_t>(groups.rows[i]));
      if (!groups.scales.empty()) scales.push_back(groups.scales[i]);
    }
    offsets.push_back(addresses.size());
  }
  const Deduped deduped = Dedup(addresses);
  const size_t bytes =
      deduped.ids.size() * BytesOfARow(item) + 4 * (offsets.size() + 2 * addresses.size());
  if (bytes >= rows.ids.size() * BytesOfARow(item)) return;
  offsets.insert(offsets.end(), deduped.inverse.begin(), deduped.inverse.end());
  rows.offsets = std::move(offsets);
  rows.scales = std::move(scales);
  for (const int64_t address : deduped.ids)  // NOLINTNEXTLINE(performance-no-int-to-ptr)
    rows.shared_rows.push_back(reinterpret_cast<const std::byte*>(address));
}

ItemRows ChooseRows(const EntryItem& item, const PartitionSet& partitions) {
  ItemRows rows;
  if (item.facts.selection == nullptr) return rows;
  const Selection::Slice all = item.facts.selection->SliceOf(0, 1);
  rows.ids.resize(all.size());
  rows.positions.resize(all.size());
  size_t count = 0;
  for (size_t i = 0; i < all.size(); ++i) {  // Without a branch, which could not be predicted.
    rows.ids[count] = all.keys.ids[i];
    rows.positions[count] = all.positions[i];
    count += partitions.Has(all.keys.partitions[i]) ? 1 : 0;
  }
  rows.ids.resize(count);
  rows.positions.resize(count);
  if (item.facts.shares_rows) ShareRowsIfSmaller(item, rows);
  return rows;
}

size_t RowCount(const EntryItem& item, const ItemRows& rows) {
  if (BytesOfARow(item) == 0) return 0;
  return rows.offsets.empty() ? rows.ids.size() : rows.shared_rows.size();
}

void CopyRows(const EntryItem& item, ItemRows& rows, std::byte* out) {
  const size_t bytes = BytesOfARow(item);
  if (RowCount(item, rows) == 0) return;
  if (rows.offsets.empty()) {
    if (!item.facts.rows.starts.empty())
      return SumGroups(item.facts.rows, rows.positions, item.table->spec().dim, out);
    rows.shared_rows.reserve(rows.positions.size());
    for (const uint32_t position : rows.positions)
      rows.shared_rows.push_back(item.facts.rows.rows[position]);
  }
  const RowPrefetcher prefetcher(bytes);
  for (size_t i = 0; i < rows.shared_rows.size(); ++i) {
    prefetcher.Ahead(std::span<const std::byte* const>(rows.shared_rows), i);
    memcpy(out + i * bytes, rows.shared_rows[i], bytes);
  }
}

void AddMark(WriteId id, const PartitionSet& partitions, const PartitionSet& all,
             v1::Entry::Mark& out) {
  out.set_writer(id.writer);
  out.set_sequence(id.sequence);
  out.set_begun(id.begun);
  if (partitions.Includes(all)) return;
  out.mutable_partitions()->Add(partitions.words().begin(), partitions.words().end());
}

void DescribeItem(const Holdings& holdings, const EntryItem& item, const ItemRows& rows,
                  const PartitionSet& all, v1::Entry::Item& out) {
  const PartitionSet partitions = item.partitions & all;
  const ChangeFacts& facts = item.facts;
  out.set_table_id(item.table->id());
  out.set_salt(item.table->salt());
  if (const Fence fence = holdings.FenceOf(item.table->id()); fence.restoring)
    out.set_restore(~fence.epoch);
  out.set_kind(static_cast<v1::Entry::Kind>(facts.kind));
  AddMark(facts.id, partitions, all, *out.mutable_write());
  for (const auto& [id, marked] : facts.marks)
    AddMark(id, marked & partitions, all, *out.add_marks());
  out.set_step(facts.step);
  out.set_age(std::max(facts.step, item.table->step()));
  out.set_lr(facts.lr);
  if (facts.beta1) out.set_beta1(*facts.beta1);
  out.set_idle_steps(facts.idle_steps);
  out.set_id_count(rows.ids.size());
  out.set_row_count(RowCount(item, rows));
  out.set_row_bytes(BytesOfARow(item));
  out.set_term_count(rows.offsets.empty() ? 0 : rows.offsets.size() - rows.ids.size());
  out.set_scaled(!rows.scales.empty());
}

}  // namespace

absl::StatusOr<std::vector<std::vector<uint32_t>>> CutIntoEntries(
    std::span<const EntryItem> items, std::vector<uint32_t> partitions) {
  constexpr size_t kUsualBytes = size_t{24} << 20;
  constexpr size_t kMostBytes = kMaxRequestBytes - kMaxRequestHeaderBytes;
  const auto bytes_per_id = [](const EntryItem& item) {
    return BytesOfARow(item) + sizeof(int64_t);
  };
  size_t total = 0;
  for (const EntryItem& item : items)
    total +=
        item.facts.selection == nullptr ? 0 : item.facts.selection->size() * bytes_per_id(item);
  std::vector<std::vector<uint32_t>> runs(1);
  if (total <= kUsualBytes) {
    runs[0] = std::move(partitions);
    return runs;
  }
  std::vector<size_t> bytes(items[0].table->partitioner().partitions());
  for (const EntryItem& item : items) {
    if (item.facts.selection == nullptr) continue;
    for (const uint32_t partition : item.facts.selection->SliceOf(0, 1).keys.partitions)
      bytes[partition] += bytes_per_id(item);
  }
  size_t filled = 0;
  for (const uint32_t partition : partitions) {
    if (bytes[partition] > kMostBytes) {
      return absl::InvalidArgumentError(absl::StrCat("with two copies, a step has at most ",
                                                     kMostBytes >> 20,
                                                     " MiB of rows for one partition"));
    }
    if (filled > 0 && filled + bytes[partition] > kUsualBytes) {
      runs.emplace_back();
      filled = 0;
    }
    runs.back().push_back(partition);
    filled += bytes[partition];
  }
  return runs;
}

absl::StatusOr<WrittenEntry> WriteEntry(const Holdings& holdings, std::span<const EntryItem> items,
                                        std::span<const uint32_t> partitions,
                                        const wire::Endpoint* to) {
  const PartitionSet all(holdings.catalog.layout.PartitionCount(), partitions);
  v1::Entry header;
  header.set_tables_version(holdings.catalog.protection->tables_version);
  header.set_place_count(partitions.size());
  std::vector<ItemRows> chosen;
  chosen.reserve(items.size());
  size_t ids = 0;
  size_t offsets = 0;
  size_t scales = 0;
  size_t bytes = 0;
  for (const EntryItem& item : items) {
    if (item.facts.step < 0 || item.facts.step > kMostEntryStep)
      return absl::InvalidArgumentError("the step is out of range");
    const ItemRows& rows = chosen.emplace_back(ChooseRows(item, item.partitions & all));
    DescribeItem(holdings, item, rows, all, *header.add_items());
    ids += rows.ids.size();
    offsets += rows.offsets.size();
    scales += rows.scales.size();
    bytes += RowCount(item, rows) * BytesOfARow(item);
  }
  if (header.ByteSizeLong() > kMaxRequestHeaderBytes - kForTheArraysTags)
    return absl::InvalidArgumentError(
        "with two copies, a group's ranks times its tables in a step must stay below 80,000");

  WrittenEntry entry{{}, to != nullptr ? to->OpenShortcut() : nullptr};
  wire::MessageWriter writer(
      entry.shortcut ? std::shared_ptr<wire::Arena>(entry.shortcut, entry.shortcut->shared_memory())
                     : nullptr);
  const size_t place_bytes = partitions.size() * sizeof(failover::Place);
  wire::ArrayWriter id_array =
      writer.AddArray(wire::Field::kIds, place_bytes + ids * sizeof(int64_t));
  wire::ArrayWriter offset_array =
      writer.AddArray(wire::Field::kOffsets, offsets * sizeof(uint32_t));
  wire::ArrayWriter scale_array = writer.AddArray(wire::Field::kWeights, scales * sizeof(float));
  wire::ArrayWriter row_array = writer.AddArray(wire::Field::kValues, bytes);
  entry.places = id_array.Reserve(place_bytes);
  for (size_t i = 0; i < items.size(); ++i) {
    id_array.Append(chosen[i].ids);
    offset_array.Append(chosen[i].offsets);
    scale_array.Append(chosen[i].scales);
    CopyRows(items[i], chosen[i],
             row_array.Reserve(RowCount(items[i], chosen[i]) * BytesOfARow(items[i])));
  }
  entry.message = std::move(writer).Finish(header);
  return entry;
}

}  // namespace embank
