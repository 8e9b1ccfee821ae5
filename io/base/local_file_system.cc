#include "io/base/local_file_system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace io {
namespace {

absl::Status CheckLocalPath(const char* verb, const std::string& path) {
  if (path.find('\0') != std::string::npos) return SystemError(verb, path, EINVAL);
  if (!IsUrl(path)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      Quote(path) +
      " is a URL, not a local path; use Python with fsspec, pass a FileSystem in C++, or give a "
      "mounted or local folder");
}

absl::Status SyncFolderOf(const Path& path) {
  EMBANK_ASSIGN_OR_RETURN(const Descriptor folder, Open(FolderOf(path), O_RDONLY | O_DIRECTORY));
  return Sync(folder, path);
}

// The new name may commit the files beside it, so their names are made durable first.
absl::Status RenameDurably(const Path& from, const Path& to) {
  EMBANK_RETURN_IF_ERROR(SyncFolderOf(to));
  return Replace(from, to);
}

absl::Status MakeFolderDurably(const Path& folder) {
  std::error_code error;
  if (std::filesystem::exists(folder, error) || folder.empty()) return absl::OkStatus();
  const Path named = folder.has_filename() ? folder : folder.parent_path();
  EMBANK_RETURN_IF_ERROR(MakeFolderDurably(named.parent_path()));
  if (std::filesystem::create_directory(named, error); error)
    return SystemError("create", named, error.value());
  return SyncFolderOf(named);
}

class LocalReader final : public FileReader {
 public:
  LocalReader(Descriptor file, Path path, int64_t size)
      : file_(std::move(file)), path_(std::move(path)), size_(size) {}

  int64_t size() const override { return size_; }

  absl::Status ReadAt(int64_t offset, absl::Span<std::byte> out) override {
    return io::ReadAt(file_, path_, offset, {out.data(), out.size()});
  }

 private:
  const Descriptor file_;
  const Path path_;
  const int64_t size_;
};

// Writes the file at `draft`, which gets the name `path` when it is closed. They may be the same.
class LocalWriter final : public FileWriter {
 public:
  LocalWriter(Descriptor file, Path draft, Path path)
      : file_(std::move(file)), draft_(std::move(draft)), path_(std::move(path)) {}

  ~LocalWriter() override {
    if (!closed_) unlink(draft_.c_str());
  }

  absl::Status Write(absl::Span<const std::byte> bytes) override {
    return WriteAll(file_, path_, {bytes.data(), bytes.size()});
  }

  bool StartClosing() override {
    sync_file_range(file_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);  // Only starts the disk.
    return true;
  }

  absl::Status Close() override {
    EMBANK_RETURN_IF_ERROR(Sync(file_, path_));
    file_ = Descriptor();
    if (draft_ != path_) EMBANK_RETURN_IF_ERROR(RenameDurably(draft_, path_));
    closed_ = true;
    return absl::OkStatus();
  }

 private:
  Descriptor file_;
  const Path draft_;
  const Path path_;
  bool closed_ = false;
};

class LocalLock final : public FolderLock {
 public:
  explicit LocalLock(Descriptor folder) : folder_(std::move(folder)) {}

  // Closing is not enough: a child that was forked meanwhile, such as a data loader, has the
  // folder open too.
  ~LocalLock() override { flock(folder_.get(), LOCK_UN); }

 private:
  const Descriptor folder_;
};

struct CloseListing {
  void operator()(DIR* listing) const { closedir(listing); }
};

class LocalFiles final : public FileSystem {
 public:
  absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("read", path));
    EMBANK_ASSIGN_OR_RETURN(Descriptor file, io::Open(path, O_RDONLY));
    return ReaderOf(std::move(file), path);
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("write", path));
    EMBANK_ASSIGN_OR_RETURN(Descriptor file, io::Open(path, O_WRONLY | O_CREAT | O_EXCL));
    return std::unique_ptr<FileWriter>(std::make_unique<LocalWriter>(std::move(file), path, path));
  }

  absl::StatusOr<std::unique_ptr<FileWriter>> Replace(const std::string& path) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("write", path));
    // Renaming would put a file in the place of a device, or of a link to the user's real target.
    std::error_code ignored;
    const std::filesystem::file_status existing = std::filesystem::status(path, ignored);
    if (std::filesystem::is_directory(existing) || !Path(path).has_filename())
      return SystemError("write", path, EISDIR);
    if (std::filesystem::is_other(existing)) {
      return absl::InvalidArgumentError(Quote(path) +
                                        " is a pipe or a device; give a regular file");
    }
    const bool exists = std::filesystem::exists(existing);
    const Path target = exists ? std::filesystem::canonical(path, ignored) : Path(path);
    const Path probe = FolderOf(target) / absl::StrFormat("embank-%016x.partial", RandomId());
    const Path draft = FolderOf(target) / absl::StrFormat("embank-%016x.partial", RandomId());
    Descriptor file(open(probe.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file) return SystemError("write", path);
    // A mount that cannot rename says so now, and not after all has been written.
    if (rename(probe.c_str(), draft.c_str()) != 0) {
      const absl::Status refused = SystemError("write", path);
      unlink(probe.c_str());
      return WithNote(refused, kNeedsRename);
    }
    // A private file stays private.
    if (exists) fchmod(file.get(), static_cast<mode_t>(existing.permissions()) & 0777);
    return std::unique_ptr<FileWriter>(
        std::make_unique<LocalWriter>(std::move(file), draft, target));
  }

  absl::StatusOr<std::vector<FileEntry>> List(const std::string& folder) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("read", folder));
    const std::unique_ptr<DIR, CloseListing> listing(opendir(folder.c_str()));
    if (!listing) return SystemError("read", folder, errno);
    const int fd = dirfd(listing.get());
    std::vector<FileEntry> entries;
    while (true) {
      errno = 0;
      const dirent* const entry = readdir(listing.get());  // NOLINT(concurrency-mt-unsafe)
      if (entry == nullptr) break;
      const std::string name = entry->d_name;
      if (name == "." || name == "..") continue;
      struct stat status {};
      if (fstatat(fd, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
        const int error = errno;
        if (error == ENOENT || error == ESTALE) continue;  // It has just been removed.
        // Another user's mount, or a broken one, must not hide the folders beside it.
        if (entry->d_type != DT_DIR) return SystemError("read", Path(folder) / name, error);
        status.st_mode = S_IFDIR;
      }
      const bool is_link = S_ISLNK(status.st_mode);
      if (is_link && fstatat(fd, name.c_str(), &status, 0) != 0 && errno == ENOENT) continue;
      entries.push_back({name, S_ISDIR(status.st_mode), status.st_size, is_link});
    }
    if (const int error = errno; error != 0) return SystemError("read", folder, error);
    return entries;
  }

  absl::Status Remove(const std::string& path) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("remove", path));
    if (std::remove(path.c_str()) == 0) return absl::OkStatus();
    const int error = errno;
    return SystemError("remove", path, error);
  }

  absl::Status MakeFolder(const std::string& folder) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("create", folder));
    return MakeFolderDurably(folder);
  }

  bool CanRename() const override { return true; }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("write", from));
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("write", to));
    return RenameDurably(from, to);
  }

  absl::StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string& folder,
                                                   FolderLock::Use use) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("read", folder));
    EMBANK_ASSIGN_OR_RETURN(Descriptor opened, io::Open(folder, O_RDONLY | O_DIRECTORY));
    if (flock(opened.get(), LOCK_NB | (use == FolderLock::Use::kRead ? LOCK_SH : LOCK_EX)) != 0 &&
        errno == EWOULDBLOCK) {
      return absl::FailedPreconditionError(Quote(folder) +
                                           " is being saved to or restored by another call");
    }
    return std::unique_ptr<FolderLock>(std::make_unique<LocalLock>(std::move(opened)));
  }

  absl::StatusOr<std::string> Resolve(const std::string& folder) override {
    EMBANK_RETURN_IF_ERROR(CheckLocalPath("read", folder));
    if (folder.empty()) return SystemError("read", folder, ENOENT);
    std::error_code error;
    Path path = std::filesystem::absolute(folder, error);
    if (!error) path = std::filesystem::weakly_canonical(path, error);
    if (error) return SystemError("read", folder, error.value());
    return path.native();
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileReader>> ReaderOf(Descriptor file, const Path& path) {
  EMBANK_ASSIGN_OR_RETURN(const int64_t size, SizeOf(file, path));
  return std::unique_ptr<FileReader>(std::make_unique<LocalReader>(std::move(file), path, size));
}

}  // namespace io

std::shared_ptr<FileSystem> LocalFileSystem() { return std::make_shared<io::LocalFiles>(); }

}  // namespace embank
