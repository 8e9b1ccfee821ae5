// A checkpoint's folder, and the folder of several.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

#include "io/base/system.h"
#include "io/checkpoint/manifest.h"

namespace embank::io {

enum class Use { kRead, kWrite };

class FolderLock {
 public:
  explicit FolderLock(Descriptor folder) : folder_(std::move(folder)) {}
  FolderLock(FolderLock&&) = default;
  FolderLock& operator=(FolderLock&&) = default;
  ~FolderLock();

  const Descriptor& folder() const { return folder_; }

 private:
  Descriptor folder_;
};

// Keeps other embank processes from writing to the folder, or for kWrite from using it at all,
// while the result lives. Where the file system has no locks, it only opens the folder.
absl::StatusOr<FolderLock> LockFolder(const Path& directory, Use use);

// NOT_FOUND if there is none. Errors name it.
absl::StatusOr<Manifest> ReadManifest(const Path& directory);

// DATA_LOSS unless every file is there with its size.
absl::Status CheckComplete(const Path& directory, const Manifest& manifest);

// The name of a file of the save with the ID `save`. `suffix` is "manifest", "extra", or a number
// and ".safetensors".
std::string OwnFileName(uint64_t save, const std::string& suffix);

// Removes the files with such names, but those that `kept` lists. It needs the lock.
void RemoveOwnFiles(const Path& directory, const Manifest& kept);

// Frees the room that saves which were cut short have taken. Fails if the folder has a manifest
// that a save must not replace: another program's, or of a newer format. It needs the lock.
absl::Status ClearLeftovers(const Path& directory);

// Of the folder's own name, which need not be text that JSON can hold.
std::string FolderChecksum(const Path& directory);

// See SaveOptions::keep_last. `directory` has just been saved as `manifest`, and always stays.
absl::Status Prune(const Path& directory, const Manifest& manifest, int64_t keep_last);

}  // namespace embank::io
