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
#include "common/rows/record_converter.h"
#include "common/sizing/sizing.h"
#include "io/base/checksum.h"
#include "io/checkpoint/reader.h"
#include "server/writes/row_write.h"

namespace embank {
namespace {

absl::Status Stopped() { return absl::CancelledError("the shard is stopping"); }

uint64_t FingerprintOf(const io::Manifest& manifest, std::optional<DType> dtype) {
  return Fingerprint(ComposeIdentity(manifest) + (dtype ? ToString(*dtype) : ""));
}

// As clients see it.
TableSpec ServedAs(TableSpec spec, std::optional<DType> dtype) {
  if (dtype) spec.optimizer = Frozen{};
  spec.dtype = dtype.value_or(spec.dtype);
  return spec;
}

// As the shard holds it.
TableSpec WeightsOnly(TableSpec spec) {
  spec.optimizer = Frozen{};
  spec.max_rows = 0;
  if (!spec.grow) spec.init = Constant{};  // Every row is overwritten.
  return spec;
}

absl::StatusOr<std::shared_ptr<StoredTable>> LoadTable(const io::CheckpointReader& reader,
                                                       const io::SavedTable& saved,
                                                       const TableSpec& served,
                                                       const Layout& layout, uint32_t member,
                                                       const TableMemory& memory,
                                                       absl::FunctionRef<bool(size_t)> advance) {
  TableBuilder builder(WeightsOnly(served), layout, member, memory);
  Outcome built;
  for (uint64_t counted = 0; !built.done; counted = built.progress) {
    built = builder.Wait(After(absl::Milliseconds(100)));
    if (!advance(built.progress - counted)) return Stopped();
  }
  EMBANK_RETURN_IF_ERROR(built.status);
  std::shared_ptr<StoredTable> table = builder.table();

  const Partitioner partitioner = layout.partitioner();
  RecordConverter converter(saved.spec, table->spec(), {.ages = true});
  WriteId write_id{.writer = 1};
  const auto load = [&](std::span<const int64_t> all_ids, InRows all_records) -> absl::Status {
    std::vector<int64_t> ids;
    std::vector<const std::byte*> saved_records;
    for (size_t i = 0; i < all_ids.size(); ++i) {
      if (layout.OwnerOf(partitioner.Partition(all_ids[i])) != member) continue;
      ids.push_back(all_ids[i]);
      saved_records.push_back(all_records[i]);
    }
    if (saved.spec.grow && Dedup(ids).ids.size() != ids.size())
      return absl::DataLossError("the checkpoint has an ID twice");
    const absl::StatusOr<InRows> records = converter.Convert(ids, saved_records);
    EMBANK_RETURN_IF_ERROR(AboutTable(served.name, records.status()));
    EMBANK_ASSIGN_OR_RETURN(Selection selection, table->Select(ids));
    ++write_id.sequence;
    RecordWrite write({table, write_id, std::move(selection), {records->begin(), records->end()}});
    EMBANK_RETURN_IF_ERROR(write.Reserve());
    write.Apply();
    return advance(all_ids.size()) ? absl::OkStatus() : Stopped();
  };
  EMBANK_RETURN_IF_ERROR(reader.ForEachBlock(
      saved, {}, [&](const io::RowBlock& block) { return block.ForEachRecord(load); }));
  return table;
}

}  // namespace

uint64_t Fingerprint(const std::string& text) {
  const std::string digits = io::Checksum({std::as_bytes(std::span(text))});
  uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + 16, value, 16);
  return std::max<uint64_t>(value, 1);
}

absl::StatusOr<CheckpointSource> CheckpointSource::Open(const std::filesystem::path& directory,
                                                        std::optional<DType> dtype) {
  EMBANK_ASSIGN_OR_RETURN(const auto reader, io::CheckpointReader::Open(directory));
  for (const io::SavedTable& table : reader.manifest().tables)
    EMBANK_RETURN_IF_ERROR(ResolveSpec(ServedAs(table.spec, dtype)).status());
  return CheckpointSource{directory, reader.manifest(), FingerprintOf(reader.manifest(), dtype),
                          dtype};
}

absl::Status CheckpointSource::CheckFits(const Layout& layout, uint32_t member,
                                         int64_t memory_limit) const {
  const std::vector<uint32_t> partitions = layout.PartitionsOf(member);
  double needed = 0;
  for (const io::SavedTable& table : manifest.tables) {
    const int64_t rows = layout.partitioner().RowsIn(partitions, table.stored_rows());
    needed += LoadedBytes(WeightsOnly(ServedAs(table.spec, dtype)), rows, memory_limit);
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
  if (FingerprintOf(reader.manifest(), dtype) != fingerprint) {
    return absl::FailedPreconditionError(Quote(directory.string()) +
                                         " has been replaced since the shard started");
  }
  Holdings holdings{{.version = 1, .layout = layout, .tables = {}, .pending = {}}};
  for (const io::SavedTable& saved : manifest.tables) {
    // Two tables of a checkpoint differ in name, but a file could give them one ID.
    const uint64_t id = saved.id == 0 || holdings.tables.contains(saved.id)
                            ? Fingerprint(saved.spec.name)
                            : saved.id;
    const TableSpec served = ServedAs(saved.spec, dtype);
    EMBANK_ASSIGN_OR_RETURN(holdings.tables[id],
                            LoadTable(reader, saved, served, layout, member, memory, advance));
    holdings.catalog.tables.push_back({id, served, false, saved.step});
  }
  return holdings;
}

}  // namespace embank
