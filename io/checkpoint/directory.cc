#include "io/checkpoint/directory.h"

#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>
#include <embank/files.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/base/checksum.h"

namespace embank::io {
namespace {

constexpr int64_t kMostManifestBytes = int64_t{256} << 20;

}  // namespace

absl::StatusOr<Manifest> ReadManifest(const Folder& folder) {
  EMBANK_ASSIGN_OR_RETURN(const std::string text,
                          folder.ReadText(kManifestName, kMostManifestBytes));
  absl::StatusOr<Manifest> manifest = ParseManifest(text);
  EMBANK_RETURN_IF_ERROR(About(Quote(folder.PathOf(kManifestName)), manifest.status()));
  return manifest;
}

absl::StatusOr<Link> ReadLink(const Folder& folder) {
  EMBANK_ASSIGN_OR_RETURN(Manifest manifest, ReadManifest(folder));
  return Link{folder, std::make_shared<const Manifest>(std::move(manifest))};
}

// INVALID_ARGUMENT is for a pipe or a device in a file's place.
bool IsAbsentOrDamaged(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsDataLoss(status) || absl::IsInvalidArgument(status) ||
         FileErrorNumber(status) == ENOTDIR;
}

bool HasOwnManifest(const Folder& folder) {
  return IsOwnManifest(folder.ReadText(kManifestName, kMostManifestBytes).value_or(""));
}

absl::Status CheckListed(const Folder& folder, const Manifest& manifest,
                         const std::vector<FileEntry>& entries) {
  absl::flat_hash_map<std::string, int64_t> sizes;
  for (const FileEntry& entry : entries) {
    if (!entry.is_folder) sizes[entry.name] = entry.bytes;
  }
  for (const SavedFile* file : manifest.files()) {
    const auto found = sizes.find(file->name);
    if (found == sizes.end())
      return absl::DataLossError(Quote(folder.PathOf(file->name)) + " is missing");
    if (found->second != file->bytes) {
      return absl::DataLossError(absl::StrFormat("%s has %d bytes, not the %d that were saved",
                                                 Quote(folder.PathOf(file->name)), found->second,
                                                 file->bytes));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckComplete(const Folder& folder, const Manifest& manifest) {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, folder.List());
  return CheckListed(folder, manifest, entries);
}

std::string FolderChecksum(const std::string& name) { return Checksum({BytesOf(name)}); }

}  // namespace embank::io
