#include "io/checkpoint/writer.h"

#include <algorithm>
#include <array>
#include <future>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include "common/base/exhaustion.h"
#include "common/base/pages.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "embank/files.h"
#include "io/checkpoint/claim.h"
#include "io/checkpoint/data_file.h"
#include "io/checkpoint/directory.h"
#include "io/checkpoint/new_files.h"
#include "io/checkpoint/rank_report.h"
#include "io/checkpoint/series.h"
#include "io/checkpoint/siblings.h"

namespace embank::io {
namespace {

constexpr size_t kBlockBytes = size_t{32} << 20;
constexpr size_t kKeysInFile = kBlockBytes / sizeof(int64_t);

absl::Status CheckMayReplace(const Folder& folder) {
  const absl::StatusOr<Manifest> old = ReadManifest(folder);
  if (old.ok()) return CheckHasNoChildren(folder, *old);
  const absl::Status& status = old.status();
  if (absl::IsNotFound(status) || (absl::IsDataLoss(status) && HasOwnManifest(folder)))
    return absl::OkStatus();
  // Anything else is the store's own trouble, and says nothing of the manifest.
  const bool is_newer = absl::IsFailedPrecondition(status) && FileErrorNumber(status) == 0;
  if (!IsAbsentOrDamaged(status) && !is_newer) return status;
  return absl::FailedPreconditionError(
      absl::StrCat(status.message(), "; it is left alone, so save to another folder or remove it"));
}

absl::StatusOr<Link> FindParent(const Folder& folder, const ParentName& name) {
  EMBANK_ASSIGN_OR_RETURN(Siblings siblings, Siblings::Of(folder));
  absl::StatusOr<Link> parent = siblings.Find(name);
  if (parent.ok() && parent->folder.name() == siblings.own_name())
    parent = absl::FailedPreconditionError("it is the checkpoint that this save would replace");
  EMBANK_RETURN_IF_ERROR(About("the parent of " + Quote(folder.path()), parent.status()));
  return parent;
}

}  // namespace

struct CheckpointWriter::State {
  State(const Folder& folder, uint64_t save, int64_t rank, int64_t ranks)
      : claim(folder, save), files(folder), report{save, rank}, world_size(ranks) {}

  absl::StatusOr<SavedFile> WriteData(const FileContents& contents, size_t rows) {
    return files.Write(claim.DataName(1 + report.rank + world_size * data_files++), contents, rows);
  }

  absl::Status WriteBlock(const TableSpec& spec, const RowBlock& block, WrittenShare& share) {
    const Stored stored = share.incremental ? Stored::kDelta : Stored::kWhole;
    EMBANK_ASSIGN_OR_RETURN(share.files.emplace_back(),
                            WriteData(ComposeRows(spec, block, stored), block.rows));
    if (!share.incremental) return absl::OkStatus();
    const Bytes ids(block.columns()[0].data, block.rows * sizeof(int64_t));
    EMBANK_ASSIGN_OR_RETURN(share.ids.emplace_back(), WriteData(ComposeIds(spec, ids), block.rows));
    return absl::OkStatus();
  }

  // Writes one block while the next is filled.
  absl::Status WriteBlocks(const RecordSource& source, WrittenShare& share) {
    if (!memory) {
      EMBANK_ASSIGN_OR_RETURN(memory, MapPages(2 * kBlockBytes));
    }
    const auto ids = source.incremental ? RowBlock::Ids::kAlways : RowBlock::Ids::kIfItGrows;
    std::array blocks = {RowBlock(source.spec, ids), RowBlock(source.spec, ids)};
    blocks[0].Place(std::span(memory.get(), kBlockBytes));
    blocks[1].Place(std::span(memory.get() + kBlockBytes, kBlockBytes));
    std::future<absl::Status> writing;
    int64_t next_row = source.first_row;
    for (size_t turn = 0;; turn ^= 1) {
      RowBlock& block = blocks[turn];
      block.rows = 0;
      block.first_id = next_row;
      EMBANK_RETURN_IF_ERROR(source.fill(block));
      if (writing.valid()) EMBANK_RETURN_IF_ERROR(writing.get());
      if (block.rows == 0) return absl::OkStatus();
      next_row += static_cast<int64_t>(block.rows);
      writing = std::async(std::launch::async, [this, &source, &share, filled = &block] {
        return WriteBlock(source.spec, *filled, share);
      });
    }
  }

  // Gathers the keys, so that the number of files does not depend on how they come.
  absl::Status WriteRemoved(const RecordSource& source, WrittenShare& share) {
    std::vector<int64_t> gathered;
    for (bool ended = false; !ended;) {
      std::vector<int64_t> keys;
      EMBANK_RETURN_IF_ERROR(source.removed(keys));
      ended = keys.empty();
      gathered.insert(gathered.end(), keys.begin(), keys.end());
      while (gathered.size() >= (ended ? 1 : kKeysInFile)) {
        const size_t count = std::min(gathered.size(), kKeysInFile);
        const Bytes last = std::as_bytes(std::span(gathered).last(count));
        EMBANK_ASSIGN_OR_RETURN(share.removed.emplace_back(),
                                WriteData(ComposeIds(source.spec, last), count));
        gathered.resize(gathered.size() - count);
      }
    }
    return absl::OkStatus();
  }

  Claim claim;
  NewFiles files;
  RankReport report;
  const int64_t world_size;
  int64_t data_files = 0;
  Pages memory;  // Two blocks, for all the tables.
  bool finished = false;

  // Only rank 0 has these.
  std::unique_ptr<FolderLock> lock;
  std::unique_ptr<FolderLock> parent_lock;
  Manifest manifest{};
};

CheckpointWriter::CheckpointWriter(std::unique_ptr<State> state) : state_(std::move(state)) {}

CheckpointWriter::~CheckpointWriter() {
  CatchExhaustion("", [&] {
    state_->files.DropOpen();
    if (state_->report.rank == 0) {
      state_->claim.GiveUp();
    } else if (!state_->finished) {
      state_->files.RemoveAll();
    }
    return absl::OkStatus();
  }).IgnoreError();
}

absl::StatusOr<std::unique_ptr<CheckpointWriter>> CheckpointWriter::Begin(const Folder& folder,
                                                                          const SaveStart& start) {
  FileSystem& file_system = folder.file_system();
  EMBANK_RETURN_IF_ERROR(file_system.MakeFolder(folder.path()));
  auto fresh = std::make_unique<State>(folder, RandomId(), 0, start.world_size);
  State& state = *fresh;
  EMBANK_ASSIGN_OR_RETURN(state.lock, file_system.Lock(folder.path(), FolderLock::Use::kWrite));
  EMBANK_RETURN_IF_ERROR(CheckMayReplace(folder));
  if (start.parent) {
    EMBANK_ASSIGN_OR_RETURN(const Link parent, FindParent(folder, *start.parent));
    EMBANK_ASSIGN_OR_RETURN(state.parent_lock,
                            file_system.Lock(parent.folder.path(), FolderLock::Use::kRead));
  }
  EMBANK_ASSIGN_OR_RETURN(const Folder resolved, folder.Resolve());
  state.manifest.shards = start.shards;
  state.manifest.folder_checksum = FolderChecksum(resolved.name());
  state.manifest.keep_last = start.keep_last;
  state.manifest.parent = start.parent;

  // With the sweep before the claim, two saves cannot each take the other's away.
  Sweep(folder);
  std::unique_ptr<CheckpointWriter> writer(new CheckpointWriter(std::move(fresh)));
  EMBANK_RETURN_IF_ERROR(state.claim.Take());
  const FileContents extra{"", std::vector<Bytes>(1, BytesOf(start.extra))};
  EMBANK_ASSIGN_OR_RETURN(state.manifest.extra,
                          state.files.Write(state.claim.ExtraName(), extra, 0));
  return writer;
}

absl::StatusOr<std::unique_ptr<CheckpointWriter>> CheckpointWriter::Join(const Folder& folder,
                                                                         const std::string& ticket,
                                                                         int64_t rank) {
  const std::vector<std::string> fields = absl::StrSplit(ticket, ' ');
  uint64_t save = 0;
  int64_t world_size = 0;
  if (fields.size() != 2 || !absl::SimpleAtoi(fields[0], &save) ||
      !absl::SimpleAtoi(fields[1], &world_size) || rank < 1 || rank >= world_size) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", rank, " cannot join the save with the ticket ", Quote(ticket)));
  }
  auto state = std::make_unique<State>(folder, save, rank, world_size);
  EMBANK_ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, folder.List());
  if (!state->claim.IsAmong(entries)) {
    return absl::FailedPreconditionError(
        absl::StrCat("rank ", rank, " does not see the save that rank 0 has begun in ",
                     Quote(folder.path()), "; every rank must see the same folder"));
  }
  return std::unique_ptr<CheckpointWriter>(new CheckpointWriter(std::move(state)));
}

std::string CheckpointWriter::ticket() const {
  return absl::StrCat(state_->claim.save(), " ", state_->world_size);
}

absl::Status CheckpointWriter::WriteTable(const RecordSource& source) {
  WrittenShare share{source.spec.name, source.incremental, source.first_row};
  if (source.fill) EMBANK_RETURN_IF_ERROR(state_->WriteBlocks(source, share));
  if (source.removed && source.incremental && source.spec.grow)
    EMBANK_RETURN_IF_ERROR(state_->WriteRemoved(source, share));
  state_->report.shares.push_back(std::move(share));
  return absl::OkStatus();
}

absl::StatusOr<std::string> CheckpointWriter::Finish() {
  state_->memory.reset();
  EMBANK_RETURN_IF_ERROR(state_->files.CloseAll());
  std::string report = ComposeReport(state_->report);
  state_->finished = true;
  return report;
}

absl::StatusOr<Manifest> CheckpointWriter::Commit(const std::vector<std::string>& reports,
                                                  std::vector<SavedTable> tables) {
  State& state = *state_;
  if (state.report.rank != 0 || !state.finished || std::ssize(reports) != state.world_size)
    return absl::InvalidArgumentError("rank 0 commits a save, once every rank has finished");
  const Folder& folder = state.claim.folder();
  EMBANK_RETURN_IF_ERROR(MergeReports(state.claim.save(), reports, tables));
  state.manifest.tables = std::move(tables);
  if (!state.manifest.has_deltas()) state.manifest.parent.reset();
  state.manifest.saved_at_ns = absl::ToUnixNanos(absl::Now());
  const std::string text = Compose(state.manifest);
  absl::StatusOr<Manifest> manifest = ParseManifest(text);
  if (!manifest.ok()) {
    return absl::InternalError(
        absl::StrCat("the new manifest could not be read again: ", manifest.status().message()));
  }

  // Without locks, another job may have pruned or replaced the parent, or built on the old
  // checkpoint, while the rows were written.
  const auto check_parent = [&] {
    return manifest->parent ? FindParent(folder, *manifest->parent).status() : absl::OkStatus();
  };
  EMBANK_RETURN_IF_ERROR(CheckMayReplace(folder));
  EMBANK_RETURN_IF_ERROR(check_parent());
  EMBANK_RETURN_IF_ERROR(state.claim.Commit(*manifest, text));
  Sweep(folder);
  EMBANK_RETURN_IF_ERROR(check_parent());
  state.lock.reset();
  state.parent_lock.reset();
  return manifest;
}

}  // namespace embank::io
