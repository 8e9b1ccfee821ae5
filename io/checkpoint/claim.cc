#include "io/checkpoint/claim.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/checkpoint/directory.h"

namespace embank::io {
namespace {

// A save's file is called "embank-", its ID, "-" and a suffix.
constexpr char kProbeSuffix[] = "probe";
constexpr char kClaimSuffix[] = "claim";
constexpr char kDraftSuffix[] = "manifest";
constexpr char kExtraSuffix[] = "extra";
constexpr char kMarkerStart[] = "commit-";  // Then the seconds since 1970.

// Nothing can stop a put, so only time tells a save that was killed just before it from a slow one.
// The gap between these two is for the put itself, and for clocks that differ.
constexpr absl::Duration kLatestPut = absl::Hours(1);
constexpr absl::Duration kMarkerLifetime = absl::Hours(24);

std::string OwnFileName(uint64_t save, const std::string& suffix) {
  return absl::StrFormat("embank-%016x-%s", save, suffix);
}

struct OwnFile {
  std::string name;
  uint64_t save = 0;
  std::optional<absl::Time> marked_at = {};  // Of a commit marker.
};

bool IsAllDigits(absl::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), absl::ascii_isdigit);
}

std::optional<OwnFile> ParseOwnFile(const std::string& name) {
  constexpr size_t kDigits = 16;
  OwnFile file{name};
  absl::string_view rest = name;
  if (!absl::ConsumePrefix(&rest, "embank-") || rest.size() <= kDigits || rest[kDigits] != '-' ||
      !std::all_of(rest.begin(), rest.begin() + kDigits, absl::ascii_isxdigit) ||
      !absl::SimpleHexAtoi(rest.substr(0, kDigits), &file.save)) {
    return std::nullopt;
  }
  rest.remove_prefix(kDigits + 1);
  if (absl::ConsumePrefix(&rest, kMarkerStart)) {
    int64_t seconds = 0;
    if (!IsAllDigits(rest) || !absl::SimpleAtoi(rest, &seconds)) return std::nullopt;
    file.marked_at = absl::FromUnixSeconds(seconds);
    return file;
  }
  if (rest == kProbeSuffix || rest == kClaimSuffix || rest == kDraftSuffix ||
      rest == kExtraSuffix || (absl::ConsumeSuffix(&rest, ".safetensors") && IsAllDigits(rest))) {
    return file;
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<OwnFile>> ListOwnFiles(const Folder& folder) {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, folder.List());
  std::vector<OwnFile> files;
  for (const FileEntry& entry : entries) {
    std::optional<OwnFile> file = ParseOwnFile(entry.name);
    if (file && !entry.is_folder) files.push_back(*std::move(file));
  }
  return files;
}

// It goes in the order in which a save makes these files, and does not trust a listing to show
// them, so that the save cannot slip past it.
bool Revoke(const Folder& folder, uint64_t save) {
  return folder.Remove(OwnFileName(save, kProbeSuffix)).ok() &&
         folder.Remove(OwnFileName(save, kClaimSuffix)).ok() &&
         folder.Remove(OwnFileName(save, kDraftSuffix)).ok();
}

absl::Status TakenOver(const Folder& folder) {
  return absl::FailedPreconditionError(
      Quote(folder.path()) +
      " was taken over by another save, so this one was given up; give each job its own folder");
}

}  // namespace

Claim::Claim(Folder folder, uint64_t save) : folder_(std::move(folder)), save_(save) {}

std::string Claim::ExtraName() const { return OwnFileName(save_, kExtraSuffix); }

std::string Claim::DataName(int64_t number) const {
  return OwnFileName(save_, absl::StrFormat("%05d.safetensors", number));
}

absl::Status Claim::Take() {
  FileSystem& file_system = folder_.file_system();
  const std::string claim = OwnFileName(save_, kClaimSuffix);
  if (!file_system.CanRename()) return folder_.CreateText(claim, "");
  const std::string probe = OwnFileName(save_, kProbeSuffix);
  EMBANK_RETURN_IF_ERROR(folder_.CreateText(probe, ""));
  const absl::Status renamed = file_system.Rename(folder_.PathOf(probe), folder_.PathOf(claim));
  return absl::IsNotFound(renamed) ? TakenOver(folder_) : WithNote(renamed, kNeedsRename);
}

bool Claim::IsAmong(const std::vector<FileEntry>& entries) const {
  const std::string claim = OwnFileName(save_, kClaimSuffix);
  return std::any_of(entries.begin(), entries.end(),
                     [&](const FileEntry& entry) { return entry.name == claim; });
}

absl::Status Claim::Commit(const Manifest& manifest, const std::string& text) {
  return folder_.file_system().CanRename() ? CommitByRename(manifest, text)
                                           : CommitByPut(manifest, text);
}

absl::Status Claim::CheckMayCommit(const Manifest& manifest) const {
  EMBANK_ASSIGN_OR_RETURN(const std::vector<FileEntry> entries, folder_.List());
  if (!IsAmong(entries)) return TakenOver(folder_);
  absl::Status listed = CheckListed(folder_, manifest, entries);
  if (listed.ok()) return listed;
  return absl::FailedPreconditionError(absl::StrCat(
      listed.message(), "; every rank must see the same folder, and no other job may change it"));
}

absl::Status Claim::CommitByRename(const Manifest& manifest, const std::string& text) {
  FileSystem& file_system = folder_.file_system();
  const std::string draft = OwnFileName(save_, kDraftSuffix);
  EMBANK_RETURN_IF_ERROR(folder_.CreateText(draft, text));
  EMBANK_RETURN_IF_ERROR(CheckMayCommit(manifest));
  // NFS may answer a listing from its cache, but not a removal.
  absl::Status status = file_system.Remove(folder_.PathOf(OwnFileName(save_, kClaimSuffix)));
  if (absl::IsNotFound(status)) return TakenOver(folder_);
  EMBANK_RETURN_IF_ERROR(status);
  may_have_committed_ = true;
  status = file_system.Rename(folder_.PathOf(draft), folder_.PathOf(kManifestName));
  if (status.ok()) return status;
  // A rename can fail after it has happened. With the draft gone, the manifest tells for good.
  if (folder_.Remove(draft).ok()) {
    const absl::StatusOr<Manifest> current = ReadManifest(folder_);
    may_have_committed_ =
        current.ok() ? current->checksum == manifest.checksum : !absl::IsNotFound(current.status());
  }
  return absl::IsNotFound(status) && !may_have_committed_ ? TakenOver(folder_) : status;
}

absl::Status Claim::CommitByPut(const Manifest& manifest, const std::string& text) {
  const absl::Time marked_at = absl::Now();
  const std::string marker =
      OwnFileName(save_, absl::StrCat(kMarkerStart, absl::ToUnixSeconds(marked_at)));
  EMBANK_RETURN_IF_ERROR(folder_.CreateText(marker, ""));
  EMBANK_RETURN_IF_ERROR(CheckMayCommit(manifest));
  EMBANK_ASSIGN_OR_RETURN(const std::unique_ptr<FileWriter> file,
                          folder_.file_system().Replace(folder_.PathOf(kManifestName)));
  EMBANK_RETURN_IF_ERROR(WriteTo(*file, BytesOf(text)));
  if (absl::Now() - marked_at > kLatestPut) {
    return absl::DeadlineExceededError(Quote(folder_.path()) +
                                       ": the save stood still for an hour, and was given up");
  }
  may_have_committed_ = true;  // A put that fails may still arrive, so its marker stays too.
  EMBANK_RETURN_IF_ERROR(file->Close());
  folder_.Remove(marker).IgnoreError();
  return absl::OkStatus();
}

void Claim::GiveUp() const {
  if (may_have_committed_) return;
  for (const OwnFile& file : ListOwnFiles(folder_).value_or(std::vector<OwnFile>())) {
    if (file.save == save_) folder_.Remove(file.name).IgnoreError();
  }
}

// The order of the steps is what makes it safe: claims, then markers, then the manifest.
bool Sweep(const Folder& folder) {
  const absl::StatusOr<std::vector<OwnFile>> before = ListOwnFiles(folder);
  if (!before.ok()) return false;
  if (before->empty()) return true;
  std::set<uint64_t> saves;
  for (const OwnFile& file : *before) saves.insert(file.save);
  std::set<uint64_t> ended;
  for (uint64_t save : saves) {
    if (Revoke(folder, save)) ended.insert(save);
  }

  const absl::StatusOr<std::vector<OwnFile>> files = ListOwnFiles(folder);
  if (!files.ok()) return false;
  // A damaged checkpoint's files stay until a new one is whole.
  const absl::StatusOr<Manifest> manifest = ReadManifest(folder);
  if (!manifest.ok() && !absl::IsNotFound(manifest.status())) return false;
  std::set<std::string> named;
  if (manifest.ok()) {
    for (const SavedFile* file : manifest->files()) named.insert(file->name);
  }
  for (const OwnFile& file : *files) {
    // A save that the manifest names has made its one put.
    if (file.marked_at && absl::Now() - *file.marked_at < kMarkerLifetime &&
        !named.contains(OwnFileName(file.save, kExtraSuffix))) {
      ended.erase(file.save);
    }
  }
  for (const OwnFile& file : *files) {
    if (ended.contains(file.save) && !named.contains(file.name))
      folder.Remove(file.name).IgnoreError();
  }
  return ended.size() == saves.size();
}

}  // namespace embank::io
