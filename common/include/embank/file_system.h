// Where checkpoints and files of vectors are kept. To keep them anywhere but in local files,
// implement these classes, and name your FileSystem in the options of a call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>

namespace embank {

// Used by one thread at a time.
class FileReader {
 public:
  virtual ~FileReader() = default;

  virtual int64_t size() const = 0;

  // Fills `out` from `offset`. A file that ends too soon is an error.
  virtual absl::Status ReadAt(int64_t offset, absl::Span<std::byte> out) = 0;
};

// Used by one thread at a time. One that is destroyed before Close gives its file up.
class FileWriter {
 public:
  virtual ~FileWriter() = default;

  virtual absl::Status Write(absl::Span<const std::byte> bytes) = 0;

  // Once this has succeeded, the file survives a crash. Its name may wait for the next Replace or
  // Rename in its folder.
  virtual absl::Status Close() = 0;

  // Optional. After the last Write, starts the work that Close waits for. True asks the caller to
  // write a few more files before it closes this one.
  virtual bool StartClosing() { return false; }
};

struct FileEntry {
  std::string name;  // Without its folder.
  bool is_folder = false;
  int64_t bytes = 0;
  bool is_link = false;  // The other fields then describe what it points to.
};

// Held until it is destroyed.
class FolderLock {
 public:
  enum class Use { kRead, kWrite };

  virtual ~FolderLock() = default;
};

// A path is what the caller gave, or the part of that before its last "/", perhaps with "/" and
// names added. What is not there is NOT_FOUND, and an error names its path. Several threads may
// call at once.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual absl::StatusOr<std::unique_ptr<FileReader>> Open(const std::string& path) = 0;

  // A file under a name that is not in use. Others may see a part of it before it is closed.
  virtual absl::StatusOr<std::unique_ptr<FileWriter>> Create(const std::string& path) = 0;

  // A file that appears whole when it is closed, in place of any with that name, or not at all.
  virtual absl::StatusOr<std::unique_ptr<FileWriter>> Replace(const std::string& path) = 0;

  // What the folder holds now, in any order. It must show every file that has been closed.
  virtual absl::StatusOr<std::vector<FileEntry>> List(const std::string& folder) = 0;

  // Removes a file, or an empty folder.
  virtual absl::Status Remove(const std::string& path) = 0;

  // The rest is optional. The defaults suit an object store.

  // Makes the folder and those above it, unless they are there.
  virtual absl::Status MakeFolder(const std::string& /*folder*/) { return absl::OkStatus(); }

  // Rename moves a file within its folder in one step, in place of any file with the new name. Of
  // a Rename and a Remove of one file, only one may succeed. A copy and a removal will not do.
  virtual bool CanRename() const { return false; }
  virtual absl::Status Rename(const std::string& /*from*/, const std::string& /*to*/) {
    return absl::UnimplementedError("this file system cannot rename");
  }

  // Keeps others from writing to the folder, or for kWrite from using it at all. It fails rather
  // than waits, and gives null where there are no locks. Saves are safe without them.
  virtual absl::StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string& /*folder*/,
                                                           FolderLock::Use /*use*/) {
    return std::unique_ptr<FolderLock>();
  }

  // One spelling for all the paths of a folder, which need not exist.
  virtual absl::StatusOr<std::string> Resolve(const std::string& folder) { return folder; }
};

// This machine's files, which calls use by default. It refuses a path that is a URL.
std::shared_ptr<FileSystem> LocalFileSystem();

}  // namespace embank
