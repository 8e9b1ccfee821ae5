#include "client/files/save_job.h"

#include <algorithm>
#include <set>
#include <utility>

#include <absl/strings/str_cat.h>

#include "client/admin/catalog_calls.h"
#include "client/files/progress_meter.h"
#include "client/files/share_reader.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "io/checkpoint/series.h"

namespace embank::internal {
namespace {

// A smaller table is shared among fewer ranks, so that many ranks do not make tiny files.
constexpr int64_t kSmallestShareBytes = int64_t{256} << 10;

absl::StatusOr<std::vector<TableReport>> ChooseSavedTables(Router& router,
                                                           const SaveOptions& options) {
  EMBANK_ASSIGN_OR_RETURN(std::vector<TableReport> tables, ListNamedTables(router));
  if (options.tables) {
    std::set<std::string> names(options.tables->begin(), options.tables->end());
    std::erase_if(
        tables, [&](const TableReport& table) { return names.erase(table.entry.spec.name) == 0; });
    if (!names.empty()) {
      EMBANK_RETURN_IF_ERROR(ValidateTableName(*names.begin()));
      return absl::NotFoundError("there is no table " + Quote(*names.begin()));
    }
  } else if (tables.empty()) {
    // After every shard has restarted, a client that reconnects finds an empty cluster.
    return absl::FailedPreconditionError(
        "the cluster has no tables, so nothing was saved; to save only `extra`, give an empty list "
        "of tables");
  }
  for (const TableReport& table : tables) EMBANK_RETURN_IF_ERROR(CheckNotRestoring(table.entry));
  return tables;
}

io::Series SeriesOf(const SaveOptions& options) {
  return options.keep_last ? io::Series::kPruned : io::Series::kKept;
}

}  // namespace

SaveJob::SaveJob(std::shared_ptr<Router> router, Ranks ranks, io::Folder folder,
                 SaveOptions options, Mode mode)
    : router_(std::move(router)),
      ranks_(std::move(ranks)),
      folder_(std::move(folder)),
      options_(std::move(options)),
      mode_(mode) {
  if (mode_ == Mode::kBackground) options_.extra = extra_ = options_.extra;
}

absl::StatusOr<std::unique_ptr<SaveJob>> SaveJob::Begin(Connection& connection,
                                                        const std::filesystem::path& directory,
                                                        const SaveOptions& options, Mode mode) {
  EMBANK_ASSIGN_OR_RETURN(const Ranks ranks, Ranks::Of(options.parallel));
  std::unique_ptr<SaveJob> job;
  // Once all ranks have come this far, none has a write under way.
  const auto arrive = [&](RankNote& /*note*/) {
    if (options.keep_last.value_or(1) < 1) {
      return absl::InvalidArgumentError(
          absl::StrCat("keep_last must be at least 1, not ", *options.keep_last));
    }
    EMBANK_ASSIGN_OR_RETURN(auto router, connection.router());
    connection.WaitForBackgroundCalls();
    io::Folder folder(directory, options.file_system);
    if (mode == Mode::kBackground) {  // The working directory may change meanwhile.
      EMBANK_ASSIGN_OR_RETURN(folder, folder.Resolve());
    }
    job.reset(new SaveJob(std::move(router), ranks, std::move(folder), options, mode));
    return absl::OkStatus();
  };
  // Two saves of the same ranks would mix their messages.
  if (mode == Mode::kForeground || ranks.size() > 1)
    EMBANK_RETURN_IF_ERROR(connection.WaitForSaves());
  EMBANK_RETURN_IF_ERROR(ranks.OnEach(arrive).status());
  EMBANK_ASSIGN_OR_RETURN(RankNote moment, ranks.OnFirst([&](RankNote& note) {
    return job->MarkMoment(connection, note);
  }));
  if (!moment.layout || moment.numbers.size() != 1) return RanksDiffer();
  job->router_->Learn(*moment.layout);
  job->tables_ = std::move(moment.tables);
  job->cut_id_ = moment.numbers[0];
  return job;
}

absl::Status SaveJob::MarkMoment(Connection& connection, RankNote& note) {
  EMBANK_ASSIGN_OR_RETURN(note.tables, ChooseSavedTables(*router_, options_));
  std::vector<TableEntry> entries;
  for (const TableReport& table : note.tables) {
    // A client that has been fenced must not save another's rows with its own state.
    EMBANK_RETURN_IF_ERROR(connection.AdoptIfCurrent(*router_, table));
    entries.push_back(table.entry);
  }
  if ((mode_ == Mode::kBackground || options_.incremental) && !entries.empty()) {
    uint64_t follower = 0;
    if (options_.incremental) {
      EMBANK_ASSIGN_OR_RETURN(follower, io::SeriesName(folder_, SeriesOf(options_)));
    }
    auto cut = ClusterCut::Take(*router_, entries, {.follower = follower});
    if (absl::IsUnimplemented(cut.status()))
      EMBANK_RETURN_IF_ERROR(RequireFeatures(*router_, {kCuts}));
    EMBANK_ASSIGN_OR_RETURN(cut_, std::move(cut));
    for (size_t i = 0; i < entries.size(); ++i) {
      note.tables[i].step = cut_->tables()[i].step;
      note.tables[i].stored_rows = cut_->tables()[i].stored_rows;
    }
  }
  note.layout = router_->cluster()->layout;
  note.numbers = {cut_ ? cut_->id() : 0};
  return absl::OkStatus();
}

absl::Status SaveJob::Finish() {
  EMBANK_ASSIGN_OR_RETURN(const RankNote claim,
                          ranks_.OnFirst([&](RankNote& note) { return ClaimFolder(note); }));
  if (claim.numbers.size() != 2 * tables_.size()) return RanksDiffer();
  std::vector<Extent> extents;
  for (size_t i = 0; i < claim.numbers.size(); i += 2)
    extents.push_back({claim.numbers[i], static_cast<int64_t>(claim.numbers[i + 1])});
  EMBANK_ASSIGN_OR_RETURN(const std::vector<RankNote> reports, ranks_.OnEach([&](RankNote& note) {
    return WriteShares(claim.text, extents, note);
  }));
  return ranks_.OnFirst([&](RankNote& /*note*/) { return Commit(reports, extents); }).status();
}

absl::Status SaveJob::ClaimFolder(RankNote& note) {
  io::ParentChoice choice{{}, std::vector<uint64_t>(tables_.size())};
  if (options_.incremental && cut_) {
    std::vector<io::TableToSave> wanted;
    wanted.reserve(tables_.size());
    for (const TableReport& table : tables_) wanted.push_back({table.entry.spec, table.entry.id});
    EMBANK_ASSIGN_OR_RETURN(choice, io::ChooseParent(folder_, wanted, SeriesOf(options_)));
  }
  for (size_t i = 0; i < tables_.size(); ++i) {
    Extent extent{0, tables_[i].stored_rows};
    if (const uint64_t since = choice.since[i];
        since != 0 && cut_->tables()[i].changed_since.contains(since))
      extent = {since, cut_->tables()[i].changed_since.at(since)};
    note.numbers.insert(note.numbers.end(), {extent.since, static_cast<uint64_t>(extent.rows)});
  }
  EMBANK_ASSIGN_OR_RETURN(
      writer_, io::CheckpointWriter::Begin(
                   folder_, {options_.extra, router_->cluster()->addresses(),
                             options_.keep_last.has_value(), choice.parent, ranks_.size()}));
  note.text = writer_->ticket();
  return absl::OkStatus();
}

absl::Status SaveJob::WriteShares(const std::string& ticket, const std::vector<Extent>& extents,
                                  RankNote& note) {
  if (ranks_.rank() != 0) {
    EMBANK_ASSIGN_OR_RETURN(writer_, io::CheckpointWriter::Join(folder_, ticket, ranks_.rank()));
  }
  const int64_t most_shares =
      std::min<int64_t>(ranks_.size(), router_->cluster()->layout.PartitionCount());
  std::vector<RankShare> shares;
  int64_t own_bytes = 0;
  for (int64_t first_rank = 0; shares.size() < tables_.size();) {
    const size_t i = shares.size();
    const int64_t bytes = extents[i].rows * RecordBytes(tables_[i].entry.spec);
    const RankShare& share = shares.emplace_back(
        RankShare{(ranks_.rank() + ranks_.size() - first_rank) % ranks_.size(),
                  std::clamp<int64_t>(bytes / kSmallestShareBytes, 1, most_shares)});
    if (share.index < share.count) own_bytes += bytes / share.count;
    first_rank = (first_rank + share.count) % ranks_.size();
  }
  ProgressMeter meter(options_.progress, own_bytes);
  for (size_t i = 0; i < tables_.size(); ++i) {
    if (shares[i].index >= shares[i].count) continue;
    ShareReader reader(*router_, tables_[i].entry,
                       {{cut_id_, extents[i].since}, shares[i], mode_ == Mode::kBackground}, meter);
    EMBANK_RETURN_IF_ERROR(writer_->WriteTable(reader.Source()));
  }
  if (cut_ && ranks_.size() == 1) cut_->End();  // Writers need not wait for the disk.
  EMBANK_ASSIGN_OR_RETURN(note.text, writer_->Finish());
  return absl::OkStatus();
}

absl::Status SaveJob::Commit(const std::vector<RankNote>& reports,
                             const std::vector<Extent>& extents) {
  if (cut_) {
    cut_->End();
  } else if (!tables_.empty()) {
    EMBANK_RETURN_IF_ERROR(RefreshSteps(*router_, tables_));  // So that no row is from a later one.
  }
  std::vector<io::SavedTable> saved;
  saved.reserve(tables_.size());
  for (const TableReport& table : tables_) {
    saved.push_back({.spec = table.entry.spec,
                     .id = table.entry.id,
                     .step = table.step,
                     .cut = options_.incremental ? cut_id_ : 0,
                     .incremental = extents[saved.size()].since != 0,
                     .live_rows = table.stored_rows,
                     .mirror = table.entry.mirror});
  }
  std::vector<std::string> texts(reports.size());
  std::ranges::transform(reports, texts.begin(), &RankNote::text);
  EMBANK_ASSIGN_OR_RETURN(const io::Manifest manifest, writer_->Commit(texts, std::move(saved)));
  if (cut_ && options_.incremental) cut_->Commit();
  if (!options_.keep_last) return absl::OkStatus();
  return About("the checkpoint was saved, but older ones were not removed",
               io::Prune(folder_, manifest, *options_.keep_last));
}

}  // namespace embank::internal
