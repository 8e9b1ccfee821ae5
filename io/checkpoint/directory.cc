#include "io/checkpoint/directory.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <set>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>
#include <embank/files.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/base/checksum.h"

namespace embank {
namespace io {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostManifestBytes = int64_t{256} << 20;

bool IsOwnFileName(absl::string_view name) {
  constexpr size_t kDigits = 16;
  if (!absl::ConsumePrefix(&name, "embank-") || name.size() <= kDigits || name[kDigits] != '-' ||
      !std::all_of(name.begin(), name.begin() + kDigits, absl::ascii_isxdigit)) {
    return false;
  }
  name.remove_prefix(kDigits + 1);
  return name == "manifest" || name == "extra" ||
         (absl::ConsumeSuffix(&name, ".safetensors") && !name.empty() &&
          std::all_of(name.begin(), name.end(), absl::ascii_isdigit));
}

absl::StatusOr<std::vector<Path>> List(const Path& directory) {
  std::vector<Path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  if (error) return SystemError("read", directory, error.value());
  return paths;
}

std::set<std::string> TableNames(const Manifest& manifest) {
  std::set<std::string> names;
  for (const SavedTable& table : manifest.tables) names.insert(table.spec.name);
  return names;
}

absl::StatusOr<std::string> ReadText(const Path& path) {
  EMBANK_ASSIGN_OR_RETURN(const Descriptor file, Open(path, O_RDONLY));
  EMBANK_ASSIGN_OR_RETURN(const int64_t size, SizeOf(file, path));
  std::string text(std::min(size, kMostManifestBytes), 0);
  EMBANK_RETURN_IF_ERROR(ReadAt(file, path, 0, std::as_writable_bytes(std::span(text))));
  return text;
}

// Without its manifest first, so that what a crash leaves of it is no checkpoint.
absl::Status Remove(const Path& directory) {
  const absl::StatusOr<FolderLock> lock = LockFolder(directory, Use::kWrite);
  if (!lock.ok()) return absl::OkStatus();  // It is being restored; a later save will remove it.
  if (unlink((directory / kManifestName).c_str()) != 0)
    return SystemError("remove", directory / kManifestName);
  RemoveOwnFiles(directory, {});
  rmdir(directory.c_str());  // It fails if someone else's files are in it.
  return absl::OkStatus();
}

}  // namespace

// Closing is not enough: a child that was forked meanwhile, such as a data loader, has the folder
// open too.
FolderLock::~FolderLock() {
  if (folder_) flock(folder_.get(), LOCK_UN);
}

absl::StatusOr<FolderLock> LockFolder(const Path& directory, Use use) {
  EMBANK_ASSIGN_OR_RETURN(Descriptor folder, Open(directory, O_RDONLY | O_DIRECTORY));
  if (flock(folder.get(), LOCK_NB | (use == Use::kRead ? LOCK_SH : LOCK_EX)) == 0 ||
      errno != EWOULDBLOCK)
    return FolderLock(std::move(folder));
  return absl::FailedPreconditionError(Quote(directory.string()) +
                                       " is being saved to or restored by another call");
}

absl::StatusOr<Manifest> ReadManifest(const Path& directory) {
  const Path path = directory / kManifestName;
  EMBANK_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  absl::StatusOr<Manifest> manifest = ParseManifest(text);
  EMBANK_RETURN_IF_ERROR(About(Quote(path.string()), manifest.status()));
  return manifest;
}

absl::Status CheckComplete(const Path& directory, const Manifest& manifest) {
  for (const SavedFile* file : manifest.files()) {
    const Path path = directory / file->name;
    std::error_code error;
    const uintmax_t size = fs::file_size(path, error);
    if (error == std::errc::no_such_file_or_directory)
      return absl::DataLossError(Quote(path.string()) + " is missing");
    if (error) return SystemError("read", path, error.value());
    if (std::cmp_not_equal(size, file->bytes)) {
      return absl::DataLossError(absl::StrFormat("%s has %d bytes, not the %d that were saved",
                                                 Quote(path.string()), size, file->bytes));
    }
  }
  return absl::OkStatus();
}

std::string OwnFileName(uint64_t save, const std::string& suffix) {
  return absl::StrFormat("embank-%016x-%s", save, suffix);
}

void RemoveOwnFiles(const Path& directory, const Manifest& kept) {
  std::set<std::string> names;
  for (const SavedFile* file : kept.files()) names.insert(file->name);
  for (const Path& path : List(directory).value_or(std::vector<Path>())) {
    const std::string name = path.filename();
    if (IsOwnFileName(name) && !names.contains(name)) unlink(path.c_str());
  }
}

absl::Status ClearLeftovers(const Path& directory) {
  const absl::StatusOr<Manifest> old = ReadManifest(directory);
  if (old.ok() || absl::IsNotFound(old.status())) {
    RemoveOwnFiles(directory, old.value_or(Manifest()));
    return absl::OkStatus();
  }
  // A damaged checkpoint's files stay until the new one is whole.
  if (absl::IsDataLoss(old.status()) &&
      IsOwnManifest(ReadText(directory / kManifestName).value_or(""))) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      old.status().message(), "; it is left alone, so save to another folder or remove it"));
}

std::string FolderChecksum(const Path& directory) {
  std::error_code ignored;
  return Checksum({BytesOf(fs::canonical(directory, ignored).filename().native())});
}

// What a folder holds that could be a checkpoint. At the root of a volume, that leaves out the file
// system's own folder, which only root may read.
static absl::StatusOr<std::vector<Path>> ListCandidates(const Path& folder) {
  EMBANK_ASSIGN_OR_RETURN(std::vector<Path> entries, List(folder));
  std::erase_if(entries, [](const Path& entry) { return entry.filename() == "lost+found"; });
  return entries;
}

absl::Status Prune(const Path& directory, const Manifest& manifest, int64_t keep_last) {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<Path> siblings, ListCandidates(FolderOf(directory)));
  std::vector<std::pair<int64_t, Path>> others;
  for (const Path& sibling : siblings) {
    std::error_code ignored;
    if (fs::is_symlink(sibling, ignored) || fs::equivalent(sibling, directory, ignored)) continue;
    // One that a person has copied or renamed is theirs, and a damaged one is left for them to
    // look at. Neither counts as kept.
    const absl::StatusOr<Manifest> other = ReadManifest(sibling);
    if (other.ok() && TableNames(*other) == TableNames(manifest) &&
        other->folder_checksum == FolderChecksum(sibling) && CheckComplete(sibling, *other).ok()) {
      others.emplace_back(other->saved_at_ns, sibling);
    }
  }
  std::sort(others.rbegin(), others.rend());
  for (int64_t i = keep_last - 1; i < std::ssize(others); ++i)
    EMBANK_RETURN_IF_ERROR(Remove(others[i].second));
  return absl::OkStatus();
}

}  // namespace io

absl::StatusOr<std::optional<std::filesystem::path>> LatestCheckpoint(
    const std::filesystem::path& directory) {
  absl::StatusOr<std::vector<io::Path>> candidates = io::ListCandidates(directory);
  if (absl::IsNotFound(candidates.status())) return std::nullopt;
  EMBANK_RETURN_IF_ERROR(candidates.status());
  std::sort(candidates->begin(), candidates->end());
  candidates->push_back(directory);
  std::optional<io::Path> latest;
  int64_t latest_ns = 0;
  for (const io::Path& candidate : *candidates) {
    const absl::StatusOr<io::Manifest> manifest = io::ReadManifest(candidate);
    // Passing over one that is unreadable, or of a newer format, would resume from an older one.
    if (absl::IsFailedPrecondition(manifest.status()) &&
        FileErrorNumber(manifest.status()) != ENOTDIR)
      return manifest.status();
    if (!manifest.ok() || manifest->saved_at_ns < latest_ns ||
        !io::CheckComplete(candidate, *manifest).ok())
      continue;
    latest = candidate;
    latest_ns = manifest->saved_at_ns;
  }
  return latest;
}

}  // namespace embank
