#include "server/serving/checkpoint_share.h"

#include <charconv>
#include <span>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/rows/dedup.h"
#include "common/sizing/sizing.h"
#include "io/base/checksum.h"
#include "io/checkpoint/reader.h"
#include "server/writes/row_write.h"

namespace embank {
namespace {

absl::Status Stopped() { return absl::CancelledError("the shard is stopping"); }

// SGD has no state, and a record begins with its weights.
TableSpec WeightsOnly(TableSpec spec) {
  spec.optimizer = SGD{};
  if (!spec.grow) spec.init = Constant{};  // Every row is overwritten.
  return spec;
}

absl::StatusOr<std::shared_ptr<StoredTable>> LoadTable(const io::CheckpointReader& reader,
                                                       const io::SavedTable& saved,
                                                       const Layout& layout, uint32_t member,
                                                       const TableMemory& memory,
                                                       absl::FunctionRef<bool(size_t)> advance) {
  TableBuilder builder(WeightsOnly(saved.spec), layout, member, memory);
  Outcome built;
  for (uint64_t counted = 0; !built.done; counted = built.progress) {
    built = builder.Wait(After(absl::Milliseconds(100)));
    if (!advance(built.progress - counted)) return Stopped();
  }
  EMBANK_RETURN_IF_ERROR(built.status);
  std::shared_ptr<StoredTable> table = builder.table();

  const Partitioner partitioner = layout.partitioner();
  const size_t record_bytes = WholeRecordBytes(saved.spec);
  std::vector<std::byte> bytes;
  WriteId write_id{.writer = 1};
  EMBANK_RETURN_IF_ERROR(reader.ForEachBlock(saved, {}, [&](const io::RowBlock& block) {
    bytes.resize(block.rows * record_bytes);
    std::vector<int64_t> ids;
    std::vector<const std::byte*> records;
    for (size_t row = 0; row < block.rows; ++row) {
      if (layout.OwnerOf(partitioner.Partition(block.Id(row))) != member) continue;
      std::byte* const record = &bytes[ids.size() * record_bytes];
      block.Get(row, record);
      ids.push_back(block.Id(row));
      records.push_back(record);
    }
    if (saved.spec.grow && Dedup(ids).ids.size() != ids.size())
      return absl::DataLossError("the checkpoint has an ID twice");
    EMBANK_ASSIGN_OR_RETURN(Selection selection, table->Select(ids));
    ++write_id.sequence;
    RecordWrite write({table, write_id, std::move(selection), std::move(records)});
    EMBANK_RETURN_IF_ERROR(write.Reserve());
    write.Apply();
    return advance(block.rows) ? absl::OkStatus() : Stopped();
  }));
  return table;
}

}  // namespace

uint64_t Fingerprint(const std::string& text) {
  const std::string digits = io::Checksum({std::as_bytes(std::span(text))});
  uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + 16, value, 16);
  return std::max<uint64_t>(value, 1);
}

absl::StatusOr<CheckpointSource> CheckpointSource::Open(const std::filesystem::path& directory) {
  EMBANK_ASSIGN_OR_RETURN(const auto reader, io::CheckpointReader::Open(directory));
  return CheckpointSource{directory, reader.manifest(),
                          Fingerprint(ComposeIdentity(reader.manifest()))};
}

absl::Status CheckpointSource::CheckFits(const Layout& layout, uint32_t member,
                                         int64_t memory_limit) const {
  const std::vector<uint32_t> partitions = layout.PartitionsOf(member);
  double needed = 0;
  for (const io::SavedTable& table : manifest.tables) {
    const int64_t rows = layout.partitioner().RowsIn(partitions, table.stored_rows());
    needed += LoadedBytes(WeightsOnly(table.spec), rows, memory_limit);
  }
  if (needed <= static_cast<double>(memory_limit)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the checkpoint needs ", FormatBytes(needed), " on shard ", layout.members[member].address,
      ", whose limit is ", FormatBytes(static_cast<double>(memory_limit)),
      "; serve it from more shards, or give them more memory"));
}

absl::StatusOr<Holdings> CheckpointSource::Load(const Layout& layout, uint32_t member,
                                                const TableMemory& memory,
                                                absl::FunctionRef<bool(size_t)> advance) const {
  // Opened anew, because a reader keeps saves and pruning out of the folder.
  EMBANK_ASSIGN_OR_RETURN(const auto reader, io::CheckpointReader::Open(directory));
  if (Fingerprint(ComposeIdentity(reader.manifest())) != fingerprint) {
    return absl::FailedPreconditionError(Quote(directory.string()) +
                                         " has been replaced since the shard started");
  }
  Holdings holdings{{.version = 1, .layout = layout, .tables = {}, .pending = {}}};
  for (const io::SavedTable& saved : manifest.tables) {
    // Two tables of a checkpoint differ in name, but a file could give them one ID.
    const uint64_t id = saved.id == 0 || holdings.tables.contains(saved.id)
                            ? Fingerprint(saved.spec.name)
                            : saved.id;
    EMBANK_ASSIGN_OR_RETURN(holdings.tables[id],
                            LoadTable(reader, saved, layout, member, memory, advance));
    holdings.catalog.tables.push_back({id, saved.spec, false, saved.step});
  }
  return holdings;
}

}  // namespace embank
