#include "io/checkpoint/writer.h"

#include <fcntl.h>

#include <array>
#include <deque>
#include <future>
#include <utility>

#include <absl/time/clock.h>

#include "common/base/pages.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "io/base/checksum.h"
#include "io/checkpoint/directory.h"

namespace embank::io {
namespace {

constexpr size_t kBlockBytes = size_t{32} << 20;
constexpr size_t kMostUnsynced = 8;  // Files that the disk may still be busy with.

// Makes the folder and its parents durable too.
absl::Status MakeFolder(const Path& directory) {
  std::error_code error;
  if (std::filesystem::exists(directory, error) || directory.empty()) return absl::OkStatus();
  const Path named = directory.has_filename() ? directory : directory.parent_path();
  EMBANK_RETURN_IF_ERROR(MakeFolder(named.parent_path()));
  if (std::filesystem::create_directory(named, error); error)
    return SystemError("create", named, error.value());
  EMBANK_ASSIGN_OR_RETURN(const Descriptor parent, Open(FolderOf(named), O_RDONLY | O_DIRECTORY));
  return Sync(parent, named);
}

// The new files of one save, which go again unless it is committed.
class NewFiles {
 public:
  explicit NewFiles(Path directory) : directory_(std::move(directory)) {}
  ~NewFiles() {
    for (const Path& path : written_) unlink(path.c_str());
  }

  absl::StatusOr<SavedFile> Write(const std::string& suffix, const std::vector<Bytes>& contents) {
    SavedFile saved{OwnFileName(save_, suffix), 0, Checksum(contents)};
    const Path path = directory_ / saved.name;
    EMBANK_ASSIGN_OR_RETURN(Descriptor file, Open(path, O_WRONLY | O_CREAT | O_EXCL));
    written_.push_back(path);
    for (Bytes bytes : contents) {
      EMBANK_RETURN_IF_ERROR(WriteAll(file, path, bytes));
      saved.bytes += std::ssize(bytes);
    }
    sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);  // Only starts the disk.
    unsynced_.emplace_back(std::move(file), path);
    EMBANK_RETURN_IF_ERROR(SyncDownTo(kMostUnsynced));
    return saved;
  }

  absl::StatusOr<SavedFile> Write(const TableSpec& spec, const RowBlock& block) {
    safetensors::Header header{{}, {{"table", spec.name}}};
    header.metadata.insert(spec.grow ? std::pair(safetensors::kHasIds, std::string("true"))
                                     : std::pair("first_row", std::to_string(block.first_id)));
    std::vector<Bytes> contents(1);
    for (const RowBlock::Column& column : block.columns()) {
      contents.emplace_back(column.data, header.tensors.emplace_back(block.TensorOf(column)).bytes);
    }
    const std::string text = safetensors::Compose(header);
    contents[0] = BytesOf(text);
    EMBANK_ASSIGN_OR_RETURN(SavedFile saved,
                            Write(absl::StrFormat("%05d.safetensors", written_.size()), contents));
    saved.rows = static_cast<int64_t>(block.rows);
    return saved;
  }

  absl::Status Commit(const Manifest& manifest, const Descriptor& folder) {
    EMBANK_ASSIGN_OR_RETURN(const SavedFile draft, Write("manifest", {BytesOf(Compose(manifest))}));
    EMBANK_RETURN_IF_ERROR(SyncDownTo(0));
    EMBANK_RETURN_IF_ERROR(Sync(folder, directory_));
    written_.clear();  // From here on the manifest may name them.
    return Replace(directory_ / draft.name, directory_ / kManifestName);
  }

 private:
  absl::Status SyncDownTo(size_t count) {
    for (; unsynced_.size() > count; unsynced_.pop_front()) {
      EMBANK_RETURN_IF_ERROR(Sync(unsynced_.front().first, unsynced_.front().second));
    }
    return absl::OkStatus();
  }

  const Path directory_;
  const uint64_t save_ = RandomId();
  std::vector<Path> written_;
  std::deque<std::pair<Descriptor, Path>> unsynced_;
};

// Writes one block while the next is filled.
absl::StatusOr<SavedTable> WriteTable(const RecordSource& source, std::span<std::byte> memory,
                                      NewFiles& files) {
  SavedTable table{source.spec, source.id};
  std::array blocks = {RowBlock(source.spec), RowBlock(source.spec)};
  blocks[0].Place(memory.first(kBlockBytes));
  blocks[1].Place(memory.last(kBlockBytes));
  std::future<absl::StatusOr<SavedFile>> writing;
  int64_t rows = 0;
  for (size_t turn = 0;; turn ^= 1) {
    RowBlock& block = blocks[turn];
    block.rows = 0;
    block.first_id = rows;
    EMBANK_RETURN_IF_ERROR(source.fill(block));
    if (writing.valid()) {
      EMBANK_ASSIGN_OR_RETURN(table.files.emplace_back(), writing.get());
    }
    if (block.rows == 0) break;
    rows += static_cast<int64_t>(block.rows);
    writing = std::async(std::launch::async, [&] { return files.Write(source.spec, block); });
  }
  EMBANK_ASSIGN_OR_RETURN(table.step, source.step());
  return table;
}

}  // namespace

absl::StatusOr<Manifest> WriteCheckpoint(const Path& directory,
                                         const std::vector<RecordSource>& tables,
                                         std::string_view extra,
                                         const std::vector<std::string>& shards) {
  if (directory.string().find('\0') != std::string::npos)
    return SystemError("create", directory, EINVAL);
  EMBANK_RETURN_IF_ERROR(MakeFolder(directory));
  EMBANK_ASSIGN_OR_RETURN(const FolderLock lock, LockFolder(directory, Use::kWrite));
  EMBANK_RETURN_IF_ERROR(ClearLeftovers(directory));
  EMBANK_ASSIGN_OR_RETURN(const Pages memory, MapPages(2 * kBlockBytes));
  NewFiles files(directory);
  Manifest manifest;
  manifest.shards = shards;
  manifest.folder_checksum = FolderChecksum(directory);
  EMBANK_ASSIGN_OR_RETURN(manifest.extra, files.Write("extra", {BytesOf(extra)}));
  for (const RecordSource& source : tables) {
    EMBANK_ASSIGN_OR_RETURN(manifest.tables.emplace_back(),
                            WriteTable(source, {memory.get(), 2 * kBlockBytes}, files));
  }
  manifest.saved_at_ns = absl::ToUnixNanos(absl::Now());
  EMBANK_RETURN_IF_ERROR(files.Commit(manifest, lock.folder()));
  RemoveOwnFiles(directory, manifest);
  return manifest;
}

}  // namespace embank::io
