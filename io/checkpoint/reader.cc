#include "io/checkpoint/reader.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "common/base/pages.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/base/checksum.h"
#include "io/checkpoint/data_file.h"
#include "io/checkpoint/latest.h"
#include "io/checkpoint/siblings.h"

namespace embank::io {
namespace {

absl::Status ReadChecked(const Folder& folder, const SavedFile& file, std::span<std::byte> out) {
  const std::string path = folder.PathOf(file.name);
  EMBANK_ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> opened,
                          folder.file_system().Open(path));
  EMBANK_RETURN_IF_ERROR(ReadFrom(*opened, 0, out));
  if (Checksum({out}) == file.checksum) return absl::OkStatus();
  return absl::DataLossError(Quote(path) + " is damaged: its checksum does not match");
}

absl::StatusOr<std::vector<int64_t>> ReadIdFile(const Folder& folder, const TableSpec& spec,
                                                const SavedFile& file) {
  std::vector<std::byte> bytes(file.bytes);
  EMBANK_RETURN_IF_ERROR(ReadChecked(folder, file, bytes));
  absl::StatusOr<std::vector<int64_t>> ids = ParseIds(spec, file.rows, bytes);
  EMBANK_RETURN_IF_ERROR(About(Quote(folder.PathOf(file.name)), ids.status()));
  return ids;
}

// One file of a table's history, which one share must read.
struct ReadStep {
  const Folder* folder = nullptr;
  // A delta's written or removed IDs. Every share reads them, since they hide the older rows.
  const SavedFile* ids = nullptr;
  const SavedFile* rows = nullptr;  // Null if they are another share's, or were removed.
  int64_t first_row = 0;

  int64_t bytes() const {
    return (ids != nullptr ? ids->bytes : 0) + (rows != nullptr ? rows->bytes : 0);
  }
};

// A delta's removed keys come after its rows, so that they hide only those of its parents.
std::vector<ReadStep> PlanReads(const std::vector<Link>& chain,
                                const std::vector<const SavedTable*>& versions, size_t turn,
                                FileShare share) {
  std::vector<ReadStep> steps;
  for (size_t link = 0; link < versions.size(); ++link) {
    const Folder* const folder = &chain[link].folder;
    const SavedTable& table = *versions[link];
    int64_t first_row = 0;
    for (size_t i = 0; i < table.files.size(); ++i) {
      const bool ours = static_cast<int64_t>(turn++) % share.count == share.index;
      if (ours || table.incremental) {
        steps.push_back({folder, table.incremental ? &table.ids[i] : nullptr,
                         ours ? &table.files[i] : nullptr, first_row});
      }
      first_row += table.files[i].rows;
    }
    for (const SavedFile& file : table.removed) steps.push_back({folder, &file});
  }
  return steps;
}

struct StepContents {
  std::vector<int64_t> ids;
  std::optional<RowBlock> block;
};

// The block's rows lie in `memory`.
absl::StatusOr<StepContents> ReadContents(const TableSpec& spec, const ReadStep& step,
                                          std::byte* memory) {
  StepContents contents;
  if (step.ids != nullptr) {
    EMBANK_ASSIGN_OR_RETURN(contents.ids, ReadIdFile(*step.folder, spec, *step.ids));
  }
  if (step.rows == nullptr) return contents;
  const std::span<std::byte> bytes(memory, step.rows->bytes);
  EMBANK_RETURN_IF_ERROR(ReadChecked(*step.folder, *step.rows, bytes));
  absl::StatusOr<RowBlock> block = ParseBlock(
      spec, step.rows->rows, step.ids != nullptr ? Stored::kDelta : Stored::kWhole, bytes);
  EMBANK_RETURN_IF_ERROR(About(Quote(step.folder->PathOf(step.rows->name)), block.status()));
  block->first_id = step.first_row;
  contents.block = *std::move(block);
  return contents;
}

// The rows that the newer links of a chain have written or removed.
class SettledRows {
 public:
  explicit SettledRows(const TableSpec& spec) : spec_(spec) {}

  // Settles a delta's IDs, and leaves in the block only the rows that were not settled before.
  void Apply(StepContents& contents) {
    std::vector<uint32_t> kept;
    for (uint32_t row = 0; row < contents.ids.size(); ++row) {
      if (Add(contents.ids[row]) && contents.block) kept.push_back(row);
    }
    if (!contents.block || contents.block->rows == 0) return;
    RowBlock& block = *contents.block;
    if (contents.ids.empty()) {
      if (keys_.empty() && bits_.empty()) return;
      for (uint32_t row = 0; row < block.rows; ++row) {
        if (!Contains(block.Id(row))) kept.push_back(row);
      }
      if (kept.size() == block.rows) return;
      if (!block.has_ids()) ListIds(block, contents.ids);
    }
    if (!contents.ids.empty())
      block.columns()[0].data = reinterpret_cast<std::byte*>(contents.ids.data());
    block.KeepOnly(kept);
  }

 private:
  bool Add(int64_t id) {
    if (spec_.grow) return keys_.insert(id).second;
    if (bits_.empty()) bits_.resize(spec_.rows);
    if (bits_[id]) return false;
    bits_[id] = true;
    return true;
  }

  bool Contains(int64_t id) const { return spec_.grow ? keys_.contains(id) : bits_[id]; }

  // Gives a block of consecutive rows a column for `ids`, and fills those.
  void ListIds(RowBlock& block, std::vector<int64_t>& ids) const {
    ids.resize(block.rows);
    std::iota(ids.begin(), ids.end(), block.first_id);
    RowBlock listed(spec_, RowBlock::Ids::kAlways);
    std::copy(block.columns().begin(), block.columns().end(), listed.columns().begin() + 1);
    listed.rows = block.rows;
    block = std::move(listed);
  }

  const TableSpec& spec_;
  std::vector<bool> bits_;             // Of a dense table.
  absl::flat_hash_set<int64_t> keys_;  // Of a growing one.
};

absl::StatusOr<Link> ReadNewestLink(const Folder& folder) {
  absl::StatusOr<Link> newest = ReadLink(folder);
  if (!absl::IsNotFound(newest.status())) return newest;
  const std::optional<Folder> inner = FindLatest(folder).value_or(std::optional<Folder>());
  return About(inner ? "this folder is no checkpoint, but holds " + Quote(inner->path())
                     : "there is no checkpoint",
               newest.status());
}

absl::StatusOr<std::string> ReadExtraOfLink(const Link& link) {
  const SavedFile& file = link.manifest->extra;
  const std::string path = link.folder.PathOf(file.name);
  EMBANK_ASSIGN_OR_RETURN(const auto opened, link.folder.file_system().Open(path));
  if (opened->size() != file.bytes)
    return absl::DataLossError(Quote(path) + " is damaged: its size does not match");
  std::string extra(file.bytes, 0);
  EMBANK_RETURN_IF_ERROR(ReadChecked(link.folder, file, std::as_writable_bytes(std::span(extra))));
  return extra;
}

}  // namespace

absl::StatusOr<std::string> ReadExtraOf(const Folder& folder) {
  EMBANK_ASSIGN_OR_RETURN(const Link link, ReadNewestLink(folder));
  absl::StatusOr<std::string> extra = ReadExtraOfLink(link);
  return absl::IsNotFound(extra.status()) ? absl::DataLossError(extra.status().message()) : extra;
}

CheckpointReader::CheckpointReader(std::vector<Link> chain) : chain_(std::move(chain)) {
  size_t turn = 0;
  for (const SavedTable& table : manifest().tables)
    histories_[table.spec.name] = {turn++, std::vector<const SavedTable*>(1, &table)};
  for (size_t link = 1; link < chain_.size(); ++link) {
    for (const SavedTable& table : chain_[link].manifest->tables) {
      const auto found = histories_.find(table.spec.name);
      if (found != histories_.end() && found->second.versions.back()->incremental)
        found->second.versions.push_back(&table);
    }
  }
}

// Its parents need no locks: nothing replaces or prunes a checkpoint that has a child.
absl::StatusOr<CheckpointReader> CheckpointReader::Open(const Folder& folder) {
  EMBANK_ASSIGN_OR_RETURN(std::unique_ptr<FolderLock> lock,
                          folder.file_system().Lock(folder.path(), FolderLock::Use::kRead));
  EMBANK_ASSIGN_OR_RETURN(CheckpointReader reader, Peek(folder));
  reader.lock_ = std::move(lock);
  return reader;
}

absl::StatusOr<CheckpointReader> CheckpointReader::Peek(const Folder& folder) {
  EMBANK_ASSIGN_OR_RETURN(const Link newest, ReadNewestLink(folder));
  EMBANK_ASSIGN_OR_RETURN(std::vector<Link> chain, ReadChain(newest));
  return CheckpointReader(std::move(chain));
}

absl::StatusOr<std::string> CheckpointReader::ReadExtra() const {
  return ReadExtraOfLink(chain_[0]);
}

int64_t CheckpointReader::BytesToRead(const SavedTable& table, FileShare share) const {
  const History& history = histories_.at(table.spec.name);
  int64_t bytes = 0;
  for (const ReadStep& step : PlanReads(chain_, history.versions, history.first_turn, share))
    bytes += step.bytes();
  return bytes;
}

absl::Status CheckpointReader::ForEachBlock(const SavedTable& table, FileShare share,
                                            Visit visit) const {
  return ForEachBlock(table, share, visit, [](int64_t /*bytes*/) { return absl::OkStatus(); });
}

// Reads one file while the one before it is visited.
absl::Status CheckpointReader::ForEachBlock(const SavedTable& table, FileShare share, Visit visit,
                                            Advance advance) const {
  const History& history = histories_.at(table.spec.name);
  const TableSpec& spec = history.versions[0]->spec;
  const std::vector<ReadStep> steps =
      PlanReads(chain_, history.versions, history.first_turn, share);
  size_t largest = 0;
  for (const ReadStep& step : steps) {
    if (step.rows != nullptr) largest = std::max<size_t>(largest, step.rows->bytes);
  }
  const size_t stride = (largest + 63) / 64 * 64;
  EMBANK_ASSIGN_OR_RETURN(const Pages memory, MapPages(std::min<size_t>(steps.size(), 2) * stride));
  const auto read = [&](size_t index) {
    return ReadContents(spec, steps[index], memory.get() + index % 2 * stride);
  };
  SettledRows settled(spec);
  std::future<absl::StatusOr<StepContents>> next = std::async(std::launch::deferred, read, 0);
  for (size_t index = 0; index < steps.size(); ++index) {
    std::future<absl::StatusOr<StepContents>> current = std::exchange(next, {});
    if (index + 1 < steps.size()) next = std::async(std::launch::async, read, index + 1);
    EMBANK_ASSIGN_OR_RETURN(StepContents contents, current.get());
    settled.Apply(contents);
    if (contents.block && contents.block->rows > 0) EMBANK_RETURN_IF_ERROR(visit(*contents.block));
    EMBANK_RETURN_IF_ERROR(advance(steps[index].bytes()));
  }
  return absl::OkStatus();
}

}  // namespace embank::io
