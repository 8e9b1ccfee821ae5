// How saves to one folder keep from destroying each other's work, with or without locks.
// docs/checkpoint-format.md has the protocol, and why it is safe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/status/status.h>

#include "io/base/folder.h"
#include "io/checkpoint/manifest.h"

namespace embank::io {

// One save's right to commit to a folder, which any Sweep of that folder takes away.
class Claim {
 public:
  // `save` is a random ID.
  Claim(Folder folder, uint64_t save);

  uint64_t save() const { return save_; }
  const Folder& folder() const { return folder_; }

  // The names of the save's files, which it may write once it has the claim.
  std::string ExtraName() const;
  std::string DataName(int64_t number) const;

  // It fails on a mount that cannot rename.
  absl::Status Take();

  bool IsAmong(const std::vector<FileEntry>& entries) const;

  // Makes `text`, which is `manifest` composed, the folder's manifest. It fails if the claim is
  // lost, or a file is not there with its size.
  absl::Status Commit(const Manifest& manifest, const std::string& text);

  // Removes all of the save's files, unless it has committed or may have.
  void GiveUp() const;

 private:
  absl::Status CheckMayCommit(const Manifest& manifest) const;
  absl::Status CommitByRename(const Manifest& manifest, const std::string& text);
  absl::Status CommitByPut(const Manifest& manifest, const std::string& text);

  Folder folder_;
  uint64_t save_;
  bool may_have_committed_ = false;
};

// Takes the claims of the folder's saves away, and removes those of their files that the manifest
// does not name and never will. What it cannot remove or be sure of, it leaves to the next sweep.
// True if no save that had begun can still commit.
bool Sweep(const Folder& folder);

}  // namespace embank::io
