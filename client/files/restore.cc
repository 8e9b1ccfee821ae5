#include <algorithm>
#include <memory>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/client.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/files/progress_meter.h"
#include "client/files/ranks.h"
#include "client/files/records.h"
#include "client/files/restore_stage.h"
#include "client/routing/maybe_applied.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/rows/record_converter.h"
#include "io/checkpoint/reader.h"

namespace embank {
namespace internal {
namespace {

// One rank's part in a restore. It reads its share of the files twice: first only to check them, so
// that a damaged checkpoint destroys nothing.
class Restoration {
 public:
  Restoration(Connection& connection, Ranks ranks, const RestoreOptions& options)
      : connection_(connection), ranks_(std::move(ranks)), options_(options) {}

  absl::Status Run(const io::Folder& folder, std::string& extra) {
    EMBANK_ASSIGN_OR_RETURN(const std::vector<RankNote> opened, ranks_.OnEach([&](RankNote& note) {
      return Open(folder, extra, note);
    }));
    if (std::ranges::count(opened, opened[0].text, &RankNote::text) != ranks_.size())
      return RanksDiffer();
    EMBANK_ASSIGN_OR_RETURN(const RankNote checked,
                            ranks_.OnFirst([&](RankNote& note) { return Check(note); }));
    if (checked.numbers.size() != 1) return RanksDiffer();
    const Partitioner partitioner(checked.numbers[0]);
    EMBANK_ASSIGN_OR_RETURN(const std::vector<RankNote> counts, ranks_.OnEach([&](RankNote& note) {
      return Verify(partitioner, note.numbers);
    }));
    EMBANK_ASSIGN_OR_RETURN(const RankNote staged, ranks_.OnFirst([&](RankNote& note) {
      EMBANK_RETURN_IF_ERROR(AddUpCounts(partitioner, counts));
      return Stage(note);
    }));
    EMBANK_RETURN_IF_ERROR(
        ranks_.OnEach([&](RankNote& /*note*/) { return Load(staged); }).status());
    EMBANK_RETURN_IF_ERROR(ranks_.OnFirst([&](RankNote& /*note*/) { return Commit(); }).status());
    UpdateHandles(staged);
    return absl::OkStatus();
  }

  const char* consequence() const { return stager_ ? stager_->consequence() : nullptr; }

 private:
  io::FileShare share() const { return {ranks_.rank(), ranks_.size()}; }

  absl::Status Open(const io::Folder& folder, std::string& extra, RankNote& note) {
    EMBANK_ASSIGN_OR_RETURN(router_, connection_.router());
    EMBANK_ASSIGN_OR_RETURN(io::CheckpointReader opened, io::CheckpointReader::Open(folder));
    checkpoint_ = std::make_unique<io::CheckpointReader>(std::move(opened));
    EMBANK_ASSIGN_OR_RETURN(extra, checkpoint_->ReadExtra());
    EMBANK_ASSIGN_OR_RETURN(tables_, ChooseRestoredTables(checkpoint_->manifest(), options_));
    note.text =
        absl::StrCat(checkpoint_->manifest().checksum, options_.weights_only, options_.lost_only);
    int64_t bytes = 0;
    for (const RestoredTable& table : tables_) {
      absl::StrAppend(&note.text, Quote(table.saved->spec.name), Quote(table.spec.name));
      bytes += checkpoint_->BytesToRead(*table.saved, share()) / 2 * 2;
    }
    meter_ = std::make_unique<ProgressMeter>(options_.progress, bytes);
    connection_.WaitForBackgroundCalls();
    return absl::OkStatus();
  }

  // If the dense tables alone do not fit, nothing need be read.
  absl::Status Check(RankNote& note) {
    RestoreGoal goal{connection_.given_addresses(), *router_->Refresh(), {}, options_.lost_only};
    for (const RestoredTable& table : tables_) goal.names.insert(table.spec.name);
    stager_ = std::make_unique<RestoreStager>(std::move(goal), connection_.OpenTables(),
                                              checkpoint_->manifest().shards, options_.on_note);
    EMBANK_ASSIGN_OR_RETURN(note.numbers.emplace_back(), stager_->Check(tables_));
    return absl::OkStatus();
  }

  // Each pass over the files counts half.
  absl::Status ForEachBlock(const RestoredTable& table, io::CheckpointReader::Visit visit) {
    int64_t read = 0;
    return checkpoint_->ForEachBlock(*table.saved, share(), visit, [&](int64_t bytes) {
      const int64_t before = std::exchange(read, read + bytes);
      return meter_->Advance(read / 2 - before / 2);
    });
  }

  // Gives each growing table's rows in each partition, end to end.
  absl::Status Verify(Partitioner partitioner, std::vector<uint64_t>& counts) {
    for (const RestoredTable& table : tables_) {
      RecordConverter fresh(table.saved->spec, table.spec, {});
      const size_t first = counts.size();
      if (table.spec.grow) counts.resize(first + partitioner.partitions());
      EMBANK_RETURN_IF_ERROR(ForEachBlock(table, [&](const io::RowBlock& block) {
        for (size_t row = 0; table.spec.grow && row < block.rows; ++row)
          ++counts[first + partitioner.Partition(block.Id(row))];
        if (table.spec.dtype == table.saved->spec.dtype) return absl::OkStatus();
        return AboutTable(table.spec.name, block.ForEachRecord([&](auto ids, InRows records) {
          return fresh.Convert(ids, records).status();
        }));
      }));
    }
    return absl::OkStatus();
  }

  absl::Status AddUpCounts(Partitioner partitioner, const std::vector<RankNote>& counts) {
    size_t next = 0;
    for (RestoredTable& table : tables_) {
      if (table.spec.grow) table.counted.resize(partitioner.partitions());
      for (int64_t& rows : table.counted) {
        for (const RankNote& note : counts) {
          if (next >= note.numbers.size()) return RanksDiffer();
          rows += static_cast<int64_t>(note.numbers[next]);
        }
        ++next;
      }
    }
    return absl::OkStatus();
  }

  absl::Status Stage(RankNote& note) {
    EMBANK_ASSIGN_OR_RETURN(staged_, stager_->Stage(tables_));
    note.layout = staged_.cluster.layout;
    for (const TableEntry& entry : staged_.entries) {
      const RestoredTable& table = tables_[note.tables.size()];
      note.tables.push_back({entry, entry.first_step, table.StoredRows()});
    }
    note.numbers = {staged_.fences_all ? 1U : 0U};
    return absl::OkStatus();
  }

  absl::Status Load(const RankNote& note) {
    if (!note.layout || note.tables.size() != tables_.size() || note.numbers.empty())
      return RanksDiffer();
    if (ranks_.rank() != 0)
      staged_ = {router_->cluster()->With(*note.layout), note.numbers[0] != 0};
    Router router(staged_.WhileFilling());
    for (size_t i = 0; i < tables_.size(); ++i) {
      const TableEntry& entry = note.tables[i].entry;
      tables_[i].spec = entry.spec;
      EMBANK_RETURN_IF_ERROR(
          HasRowsToFill(entry)
              ? LoadTable(router, tables_[i], entry)
              : meter_->Advance(checkpoint_->BytesToRead(*tables_[i].saved, share()) / 2));
    }
    return absl::OkStatus();
  }

  absl::Status LoadTable(Router& router, const RestoredTable& table, const TableEntry& entry) {
    RecordWriter writer(router, entry, entry.lost, connection_.writers());
    RecordConverter fresh(table.saved->spec, table.spec,
                          RecordConverter::Kept::Afresh(table.spec, table.saved->step));
    const auto write_weights = [&](std::span<const int64_t> ids, InRows saved) {
      EMBANK_ASSIGN_OR_RETURN(const InRows records, fresh.Convert(ids, saved));
      return writer.Write(ids, records);
    };
    EMBANK_RETURN_IF_ERROR(ForEachBlock(table, [&](const io::RowBlock& block) {
      return AboutTable(entry.spec.name, options_.weights_only ? block.ForEachRecord(write_weights)
                                                               : writer.Write(block));
    }));
    if (entry.spec.grow) return absl::OkStatus();
    const int64_t saved_rows = table.saved->spec.rows;
    const int64_t each = (entry.spec.rows - saved_rows + ranks_.size() - 1) / ranks_.size();
    const int64_t first = std::min(saved_rows + each * ranks_.rank(), entry.spec.rows);
    return AboutTable(entry.spec.name,
                      writer.Initialize(first, std::min(first + each, entry.spec.rows)));
  }

  absl::Status Commit() const {
    std::vector<TableEntry> filled = staged_.entries;
    std::erase_if(filled, [](const TableEntry& entry) { return !entry.staged; });
    filled.insert(filled.end(), staged_.unharmed.begin(), staged_.unharmed.end());
    Router router(staged_.cluster);
    return CommitTables(router, filled, internal::Commit::kUnderFreeNames).status;
  }

  void UpdateHandles(const RankNote& note) const {
    std::vector<TableReport> restored = note.tables;
    std::erase_if(restored, [](const TableReport& table) { return !table.entry.staged; });
    connection_.UseAfterRestore(staged_.cluster, restored, staged_.fences_all);
  }

  Connection& connection_;
  const Ranks ranks_;
  const RestoreOptions& options_;
  std::shared_ptr<Router> router_;
  std::unique_ptr<io::CheckpointReader> checkpoint_;
  std::vector<RestoredTable> tables_;
  std::unique_ptr<ProgressMeter> meter_;
  std::unique_ptr<RestoreStager> stager_;  // On rank 0.
  StagedRestore staged_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<std::string> Client::Restore(const std::filesystem::path& directory,
                                            const RestoreOptions& options) const {
  EMBANK_ASSIGN_OR_RETURN(internal::Ranks ranks, internal::Ranks::Of(options.parallel));
  EMBANK_RETURN_IF_ERROR(connection_->WaitForSaves());
  internal::Restoration restoration(*connection_, std::move(ranks), options);
  std::string extra;
  const absl::Status status = CatchExhaustion("the client", [&] {
    return restoration.Run({directory, options.file_system}, extra);
  });
  if (status.ok()) return extra;
  const char* const consequence = restoration.consequence();
  return consequence != nullptr ? internal::MarkMaybeApplied(status, consequence) : status;
}

}  // namespace embank
