#include "io/checkpoint/latest.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/files.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/checkpoint/directory.h"
#include "io/checkpoint/siblings.h"

namespace embank {
namespace io {

// Passing over one that is unreadable, or of a newer format, would resume from an older one.
absl::StatusOr<std::optional<Folder>> FindLatest(const Folder& folder, const Notes& on_note) {
  const auto pass_over = [&](const Folder& damaged, const absl::Status& why) {
    if (on_note) on_note(absl::StrCat("passed over ", Quote(damaged.path()), ": ", why.message()));
  };
  EMBANK_ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, ListCandidates(folder));
  std::vector<Folder> candidates;
  candidates.reserve(entries.size() + 1);
  for (const FileEntry& entry : entries) candidates.push_back(folder.Child(entry.name));
  candidates.push_back(folder);
  std::vector<Link> links;
  for (const Folder& candidate : candidates) {
    absl::StatusOr<Link> link = ReadLink(candidate);
    if (link.ok()) {
      links.push_back(*std::move(link));
    } else if (!IsAbsentOrDamaged(link.status())) {
      return link.status();
    } else if (absl::IsDataLoss(link.status()) && HasOwnManifest(candidate)) {
      pass_over(candidate, link.status());
    }
  }
  std::stable_sort(links.begin(), links.end(), [](const Link& a, const Link& b) {
    return a.manifest->saved_at_ns < b.manifest->saved_at_ns;
  });
  for (; !links.empty(); links.pop_back()) {
    absl::Status status = ReadChain(links.back()).status();
    if (status.ok()) return std::optional<Folder>(links.back().folder);
    if (!IsAbsentOrDamaged(status)) return status;
    pass_over(links.back().folder, status);
  }
  return std::optional<Folder>();
}

}  // namespace io

absl::StatusOr<std::optional<std::filesystem::path>> LatestCheckpoint(
    const std::filesystem::path& directory) {
  return LatestCheckpoint(directory, nullptr);
}

absl::StatusOr<std::optional<std::filesystem::path>> LatestCheckpoint(
    const std::filesystem::path& directory, const std::shared_ptr<FileSystem>& file_system,
    const Notes& on_note) {
  EMBANK_ASSIGN_OR_RETURN(
      const std::optional<io::Folder> latest,
      io::FindLatest(io::Folder(directory, file_system), on_note ? on_note : PrintNote));
  return latest ? std::optional<io::Path>(latest->path()) : std::optional<io::Path>();
}

}  // namespace embank
