#include "io/checkpoint/series.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "io/checkpoint/claim.h"
#include "io/checkpoint/directory.h"
#include "io/checkpoint/siblings.h"

namespace embank::io {
namespace {

template <typename Table>
std::set<std::string> TableNames(const std::vector<Table>& tables) {
  std::set<std::string> names;
  for (const Table& table : tables) names.insert(table.spec.name);
  return names;
}

// One that a person has copied or renamed is theirs.
bool IsWhereItWasSaved(const Siblings::Listed& sibling) {
  return !sibling.is_elsewhere &&
         sibling.link.manifest->folder_checksum == FolderChecksum(sibling.link.folder.name());
}

// Without the files' headers, which would outweigh the rows of small tables.
double PayloadBytes(const TableSpec& spec, int64_t rows, int64_t ids) {
  return static_cast<double>(rows) * static_cast<double>(WholeRecordBytes(spec)) +
         static_cast<double>(ids) * sizeof(int64_t);
}

bool IsWorthExtending(const std::vector<Link>& chain) {
  double full = 0;
  for (const SavedTable& table : chain[0].manifest->tables) {
    const int64_t rows = table.stored_rows();
    full += PayloadBytes(table.spec, rows, table.spec.grow ? rows : 0);
  }
  double deltas = 0;
  for (size_t i = 0; i + 1 < chain.size(); ++i) {
    for (const SavedTable& table : chain[i].manifest->tables) {
      const int64_t rows = table.written_rows();
      const bool has_ids = table.spec.grow || table.incremental;
      deltas += PayloadBytes(table.spec, rows, (has_ids ? rows : 0) + table.removed_rows());
    }
  }
  return chain.size() < kLongestChain && (deltas == 0 || deltas < full);
}

ParentChoice BuildOn(const Link& parent, const std::vector<TableToSave>& tables) {
  std::map<std::string, const SavedTable*> saved;
  for (const SavedTable& table : parent.manifest->tables) saved[table.spec.name] = &table;
  const std::string name = parent.folder.name();
  ParentChoice choice{ParentName{IsPlainName(name) ? name : "", parent.manifest->checksum}, {}};
  for (const TableToSave& table : tables) {
    const SavedTable& old = *saved.at(table.spec.name);
    choice.since.push_back(old.id == table.id && old.spec == table.spec ? old.cut : 0);
  }
  return choice;
}

// False if it is in use, or has been replaced; a later save may remove it then. Its manifest goes
// first, so that what a crash leaves of it is no checkpoint.
absl::StatusOr<bool> RemoveCheckpoint(const Link& link) {
  const Folder& folder = link.folder;
  const auto lock = folder.file_system().Lock(folder.path(), FolderLock::Use::kWrite);
  if (!lock.ok() || !Sweep(folder)) return false;
  const absl::StatusOr<Manifest> current = ReadManifest(folder);
  if (!current.ok() || current->checksum != link.manifest->checksum) return false;
  EMBANK_RETURN_IF_ERROR(folder.Remove(kManifestName));
  Sweep(folder);
  folder.file_system().Remove(folder.path()).IgnoreError();  // It may hold someone else's files.
  return true;
}

}  // namespace

absl::StatusOr<ParentChoice> ChooseParent(const Folder& folder,
                                          const std::vector<TableToSave>& tables, Series series) {
  EMBANK_ASSIGN_OR_RETURN(Siblings siblings, Siblings::Of(folder));
  EMBANK_ASSIGN_OR_RETURN(const Siblings::Listing* listing, siblings.List());
  const std::set<std::string> names = TableNames(tables);
  std::vector<Siblings::Listed> candidates = listing->checkpoints;
  std::erase_if(candidates, [&](const Siblings::Listed& sibling) {
    const Manifest& manifest = *sibling.link.manifest;
    return sibling.is_elsewhere || sibling.link.folder.name() == siblings.own_name() ||
           !manifest.has_cuts() || manifest.keep_last != (series == Series::kPruned) ||
           TableNames(manifest.tables) != names;
  });
  // An original comes before its copies.
  std::stable_sort(candidates.begin(), candidates.end(), [](const auto& a, const auto& b) {
    return std::make_pair(a.link.manifest->saved_at_ns, IsWhereItWasSaved(a)) >
           std::make_pair(b.link.manifest->saved_at_ns, IsWhereItWasSaved(b));
  });
  for (const Siblings::Listed& candidate : candidates) {
    const absl::StatusOr<std::vector<Link>> chain = siblings.ChainOf(candidate.link);
    if (!chain.ok()) continue;
    if (!IsWorthExtending(*chain)) break;
    return BuildOn(candidate.link, tables);
  }
  return ParentChoice{std::nullopt, std::vector<uint64_t>(tables.size())};
}

absl::StatusOr<uint64_t> SeriesName(const Folder& folder, Series series) {
  EMBANK_ASSIGN_OR_RETURN(const Folder resolved, folder.Resolve());
  const auto hash = static_cast<uint64_t>(HashKey(resolved.Above().value_or(resolved).path()));
  return std::max<uint64_t>(series == Series::kPruned ? hash : ~hash, 1);
}

absl::Status CheckHasNoChildren(const Folder& folder, const Manifest& manifest) {
  if (!manifest.has_cuts()) return absl::OkStatus();
  EMBANK_ASSIGN_OR_RETURN(Siblings siblings, Siblings::Of(folder));
  EMBANK_ASSIGN_OR_RETURN(const Siblings::Listing* listing, siblings.List());
  const Link* child = nullptr;
  for (const Siblings::Listed& sibling : listing->checkpoints) {
    const Manifest& other = *sibling.link.manifest;
    if (sibling.link.folder.name() == siblings.own_name()) continue;
    if (other.checksum == manifest.checksum && siblings.CheckIsComplete(sibling.link).ok())
      return absl::OkStatus();
    // A job that has fallen back behind a damaged link saves over the rest of that chain.
    if (other.parent && other.parent->checksum == manifest.checksum &&
        !IsAbsentOrDamaged(siblings.ChainOf(sibling.link).status()))
      child = &sibling.link;
  }
  if (child == nullptr)
    return About("cannot tell whether a checkpoint builds on " + Quote(folder.path()),
                 listing->doubt);
  return absl::FailedPreconditionError(absl::StrCat(
      "the incremental checkpoint ", Quote(child->folder.path()), " builds on ",
      Quote(folder.path()),
      ", so that is left alone; save to another folder, or remove the later checkpoints first"));
}

absl::Status Prune(const Folder& folder, const Manifest& manifest, int64_t keep_last) {
  EMBANK_ASSIGN_OR_RETURN(Siblings siblings, Siblings::Of(folder));
  EMBANK_ASSIGN_OR_RETURN(const Siblings::Listing* listing, siblings.List());
  const std::set<std::string> names = TableNames(manifest.tables);
  std::map<std::string, int64_t> children;  // By the parent's checksum.
  std::vector<Link> old;
  int64_t kept = 1;
  for (const Siblings::Listed& sibling : listing->checkpoints) {
    const Manifest& other = *sibling.link.manifest;
    if (other.parent) ++children[other.parent->checksum];
    if (sibling.link.folder.name() == siblings.own_name() || !other.keep_last ||
        !IsWhereItWasSaved(sibling) || TableNames(other.tables) != names) {
      continue;
    }
    // A damaged one is left for a person to look at, and does not count as kept.
    if (siblings.ChainOf(sibling.link).ok() && ++kept > keep_last) old.push_back(sibling.link);
  }

  // Children go before their parents, so that no chain is broken at any moment. That takes one
  // pass, unless a clock was set back.
  absl::Status result;
  for (bool again = true; again;) {
    again = false;
    for (const Link& link : std::exchange(old, {})) {
      if (children[link.manifest->checksum] > 0) {
        old.push_back(link);
      } else if (!listing->doubt.ok() && link.manifest->has_cuts()) {
        result = About("cannot tell which checkpoints others build on", listing->doubt);
      } else {
        EMBANK_ASSIGN_OR_RETURN(const bool removed, RemoveCheckpoint(link));
        if (!removed || !link.manifest->parent) continue;
        --children[link.manifest->parent->checksum];
        again = true;
      }
    }
  }
  return result;
}

}  // namespace embank::io
