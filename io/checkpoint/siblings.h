// The checkpoints in one folder, among which each finds its parent.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "io/base/folder.h"
#include "io/checkpoint/directory.h"
#include "io/checkpoint/manifest.h"

namespace embank::io {

// The folders in `folder` that could be checkpoints, in order of name.
absl::StatusOr<std::vector<FileEntry>> ListCandidates(const Folder& folder);

// Reads each manifest once, and only when it is needed. It does not notice later changes.
class Siblings {
 public:
  struct Listed {
    Link link;
    bool is_elsewhere = false;  // Its folder is a symbolic link to another place.
  };

  struct Listing {
    std::vector<Listed> checkpoints;  // The newest first. They need not be complete.
    absl::Status doubt;               // Why a folder that may be another could not be read.
  };

  // Those beside `checkpoint`, which need not exist, and that one itself.
  static absl::StatusOr<Siblings> Of(const Folder& checkpoint);

  const std::string& own_name() const { return own_name_; }

  // The result lives as long as this.
  absl::StatusOr<const Listing*> List();

  // The complete checkpoint that `parent` names, under any name. Otherwise DATA_LOSS.
  absl::StatusOr<Link> Find(const ParentName& parent);

  // `newest`, its parent, and so on. DATA_LOSS, naming the culprit, unless all are complete and
  // each delta has a table to build on.
  absl::StatusOr<std::vector<Link>> ChainOf(const Link& newest);

  absl::Status CheckIsComplete(const Link& link);

 private:
  Siblings() = default;

  const absl::StatusOr<Link>& Read(const Folder& folder);

  std::optional<Folder> above_;
  std::string own_name_;
  std::optional<Listing> listing_;
  std::map<std::string, absl::StatusOr<Link>> links_;  // By path, as is the next.
  std::map<std::string, absl::Status> completeness_;
};

// Siblings::ChainOf, for a checkpoint on its own.
absl::StatusOr<std::vector<Link>> ReadChain(const Link& newest);

}  // namespace embank::io
