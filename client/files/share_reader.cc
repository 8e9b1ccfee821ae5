#include "client/files/share_reader.h"

#include <algorithm>
#include <thread>

#include "client/files/records.h"
#include "client/read/cluster_cut.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"

namespace embank::internal {
namespace {

constexpr size_t kRemovedIdsAtATime = size_t{1} << 18;

// A save competes with the trainers for the shards' cores and memory. So while they are at work, it
// rests this many times as long as a block has taken it.
constexpr int kRestPerWork = 4;
constexpr absl::Duration kLongestRest = absl::Milliseconds(500);

}  // namespace

ShareReader::ShareReader(Router& router, const TableEntry& table, Options options,
                         ProgressMeter& meter)
    : router_(router),
      table_(table, router.generation()),
      options_(options),
      meter_(meter),
      partitions_(router.cluster()->layout.PartitionCount()),
      rows_(FirstPlace()),
      removed_(rows_) {}

// Shares begin at the start of a slot, so that each can release its own.
int64_t ShareReader::FirstRowOf(int64_t share) const {
  const int64_t rows = table_.entry.spec.rows;
  if (share == options_.share.count) return rows;
  return rows / partitions_ / options_.share.count * share * partitions_;
}

ScanPlace ShareReader::FirstPlace() const {
  ScanPlace place = StartOfScan(router_, table_);
  for (uint32_t partition = 0; partition < partitions_; ++partition)
    place.scanned[partition] = partition % options_.share.count != options_.share.index;
  place.partition = options_.share.index;
  return place;
}

io::RecordSource ShareReader::Source() {
  const TableSpec& spec = table_.entry.spec;
  io::RecordSource source{spec, options_.at.since != 0,
                          IsScanned() ? 0 : FirstRowOf(options_.share.index)};
  source.fill = [this, &spec](io::RowBlock& block) { return AboutTable(spec.name, Fill(block)); };
  if (spec.grow && source.incremental) {
    source.removed = [this, &spec](std::vector<int64_t>& ids) {
      return AboutTable(spec.name, ListRemoved(ids));
    };
  }
  return source;
}

absl::Status ShareReader::Fill(io::RowBlock& block) {
  const Deadline began = Clock::now();
  if (IsScanned()) {
    EMBANK_RETURN_IF_ERROR(ScanInto(block));
  } else {
    const size_t left = FirstRowOf(options_.share.index + 1) - block.first_id;
    EMBANK_RETURN_IF_ERROR(
        ReadDenseBlock(router_, table_, options_.at.cut, std::min(block.capacity(), left), block));
  }
  const auto rows = static_cast<int64_t>(block.rows);
  if (options_.at.cut != 0 && rows > 0)
    EMBANK_RETURN_IF_ERROR(Release(block.first_id + rows, began));
  return meter_.Advance(rows * RecordBytes(table_.entry.spec));
}

absl::Status ShareReader::ScanInto(io::RowBlock& block) {
  const auto put = [&](auto ids, auto records) {
    for (size_t i = 0; i < ids.size(); ++i) block.Put(block.rows++, ids[i], records[i]);
  };
  while (block.rows < block.capacity() && !rows_.ended) {
    const size_t most =
        std::min(block.capacity() - block.rows, RecordsAtATime(router_, table_, true));
    EMBANK_RETURN_IF_ERROR(
        ScanSome(router_, table_, {Scanned::kWholeRecords, most, options_.at}, rows_, put));
  }
  return absl::OkStatus();
}

absl::Status ShareReader::ListRemoved(std::vector<int64_t>& ids) {
  return ScanSome(router_, table_, {Scanned::kRemovedIds, kRemovedIdsAtATime, options_.at},
                  removed_,
                  [&](auto found, auto /*rows*/) { ids.assign(found.begin(), found.end()); });
}

absl::Status ShareReader::Release(int64_t next_row, Deadline began) {
  std::vector<ReadPositions> read;
  if (IsScanned()) {
    std::vector<uint32_t> done;
    for (auto partition = static_cast<uint32_t>(options_.share.index); partition < partitions_;
         partition += options_.share.count) {
      if (rows_.scanned[partition]) done.push_back(partition);
    }
    if (!done.empty()) read.push_back({std::move(done)});
    if (!rows_.ended && rows_.cursor > 0) read.push_back({{rows_.partition}, 0, rows_.cursor - 1});
  } else if (const uint64_t first = FirstRowOf(options_.share.index) / partitions_;
             next_row == table_.entry.spec.rows) {
    read.push_back({{}, first});
  } else if (next_row >= partitions_) {
    read.push_back({{}, first, static_cast<uint64_t>(next_row / partitions_ - 1)});
  }
  EMBANK_ASSIGN_OR_RETURN(const Writers writers,
                          ReleaseRows(router_, options_.at.cut, table_.entry.id, read));
  if (options_.gives_way && writers == Writers::kBusy) {
    std::this_thread::sleep_until(
        After(std::min(kRestPerWork * absl::FromChrono(Clock::now() - began), kLongestRest)));
  }
  return absl::OkStatus();
}

}  // namespace embank::internal
