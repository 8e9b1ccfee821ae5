// One checkpoint's folder, as a reader sees it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "io/base/folder.h"
#include "io/checkpoint/manifest.h"

namespace embank::io {

// One checkpoint of a chain.
struct Link {
  Folder folder;
  std::shared_ptr<const Manifest> manifest;
};

// NOT_FOUND if there is none. Errors name it.
absl::StatusOr<Manifest> ReadManifest(const Folder& folder);
absl::StatusOr<Link> ReadLink(const Folder& folder);

// Whether an error in reading a checkpoint shows that it is absent or damaged. Any other error
// leaves that open.
bool IsAbsentOrDamaged(const absl::Status& status);

// Whether embank wrote the folder's manifest, though it may be damaged.
bool HasOwnManifest(const Folder& folder);

// DATA_LOSS unless every file is there with its size: among `entries`, or in the folder now.
absl::Status CheckListed(const Folder& folder, const Manifest& manifest,
                         const std::vector<FileEntry>& entries);
absl::Status CheckComplete(const Folder& folder, const Manifest& manifest);

// Of a folder's own name, which need not be text that JSON can hold.
std::string FolderChecksum(const std::string& name);

}  // namespace embank::io
