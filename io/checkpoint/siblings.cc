#include "io/checkpoint/siblings.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <embank/files.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank::io {
namespace {

constexpr size_t kMostLinksRead = 1024;  // Far more than are written. It ends a forged cycle.

// Such a folder is another user's, so no checkpoint in it builds on ours.
bool IsForbidden(const absl::Status& status) {
  return absl::IsPermissionDenied(status) || FileErrorNumber(status) == EACCES;
}

absl::Status CheckBuildsOn(const Manifest& child, const Link& parent) {
  absl::flat_hash_map<std::string, const TableSpec*> specs;
  for (const SavedTable& table : parent.manifest->tables) specs[table.spec.name] = &table.spec;
  for (const SavedTable& table : child.tables) {
    const auto found = specs.find(table.spec.name);
    if (table.incremental && (found == specs.end() || *found->second != table.spec)) {
      return absl::DataLossError(absl::StrCat(Quote(parent.folder.path()), " has no table ",
                                              Quote(table.spec.name), " with the same settings"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

// At the root of a volume, it leaves out the file system's own folder, which only root may read.
absl::StatusOr<std::vector<FileEntry>> ListCandidates(const Folder& folder) {
  EMBANK_ASSIGN_OR_RETURN(std::vector<FileEntry> entries, folder.List());
  std::erase_if(entries, [](const FileEntry& entry) {
    return !entry.is_folder || entry.name == "lost+found";
  });
  std::sort(entries.begin(), entries.end(),
            [](const FileEntry& a, const FileEntry& b) { return a.name < b.name; });
  return entries;
}

absl::StatusOr<Siblings> Siblings::Of(const Folder& checkpoint) {
  EMBANK_ASSIGN_OR_RETURN(const Folder resolved, checkpoint.Resolve());
  Siblings siblings;
  siblings.above_ = resolved.Above();
  siblings.own_name_ = resolved.name();
  return siblings;
}

const absl::StatusOr<Link>& Siblings::Read(const Folder& folder) {
  const auto found = links_.find(folder.path());
  if (found != links_.end()) return found->second;
  return links_.emplace(folder.path(), ReadLink(folder)).first->second;
}

absl::Status Siblings::CheckIsComplete(const Link& link) {
  const auto [place, is_new] = completeness_.try_emplace(link.folder.path());
  if (is_new) place->second = CheckComplete(link.folder, *link.manifest);
  return place->second;
}

absl::StatusOr<const Siblings::Listing*> Siblings::List() {
  if (listing_) return &*listing_;
  if (!above_) return &listing_.emplace(Listing());
  EMBANK_ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, ListCandidates(*above_));
  Listing listing;
  for (const FileEntry& entry : entries) {
    const Folder folder = above_->Child(entry.name);
    // A link such as "latest" is only a second name of a sibling.
    if (entry.is_link) {
      const absl::StatusOr<Folder> target = folder.Resolve();
      if (target.ok() && target->path() == above_->PathOf(target->name())) continue;
    }
    const absl::StatusOr<Link>& link = Read(folder);
    if (link.ok()) {
      listing.checkpoints.push_back({*link, entry.is_link});
    } else if (!IsAbsentOrDamaged(link.status()) && !IsForbidden(link.status())) {
      listing.doubt.Update(link.status());
    }
  }
  std::stable_sort(listing.checkpoints.begin(), listing.checkpoints.end(),
                   [](const Listed& a, const Listed& b) {
                     return a.link.manifest->saved_at_ns < b.link.manifest->saved_at_ns;
                   });
  std::reverse(listing.checkpoints.begin(), listing.checkpoints.end());
  return &listing_.emplace(std::move(listing));
}

absl::StatusOr<Link> Siblings::Find(const ParentName& parent) {
  absl::Status problem = absl::DataLossError(
      Quote(above_ ? above_->PathOf(parent.folder) : parent.folder) + " is missing");
  if (above_ && !parent.folder.empty()) {
    const absl::StatusOr<Link>& named = Read(above_->Child(parent.folder));
    if (!named.ok()) {
      if (absl::IsDataLoss(named.status()) || !IsAbsentOrDamaged(named.status()))
        problem = named.status();
    } else if (named->manifest->checksum != parent.checksum) {
      problem = absl::DataLossError(Quote(named->folder.path()) + " now holds another checkpoint");
    } else {
      problem = CheckIsComplete(*named);
      if (problem.ok()) return *named;
    }
  }
  EMBANK_ASSIGN_OR_RETURN(const Listing* listing, List());
  for (const Listed& sibling : listing->checkpoints) {
    if (sibling.link.manifest->checksum != parent.checksum) continue;
    problem = CheckIsComplete(sibling.link);
    if (problem.ok()) return sibling.link;
  }
  return problem;
}

absl::StatusOr<std::vector<Link>> Siblings::ChainOf(const Link& newest) {
  EMBANK_RETURN_IF_ERROR(CheckIsComplete(newest));
  std::vector<Link> chain = {newest};
  while (true) {
    const Manifest& child = *chain.back().manifest;
    if (!child.parent) return chain;
    const std::string subject = "the parent of " + Quote(chain.back().folder.path());
    if (chain.size() == kMostLinksRead)
      return absl::DataLossError(subject + ": its chain does not end");
    absl::StatusOr<Link> parent = Find(*child.parent);
    EMBANK_RETURN_IF_ERROR(
        About(subject, parent.ok() ? CheckBuildsOn(child, *parent) : parent.status()));
    chain.push_back(*std::move(parent));
  }
}

absl::StatusOr<std::vector<Link>> ReadChain(const Link& newest) {
  EMBANK_ASSIGN_OR_RETURN(Siblings siblings, Siblings::Of(newest.folder));
  return siblings.ChainOf(newest);
}

}  // namespace embank::io
