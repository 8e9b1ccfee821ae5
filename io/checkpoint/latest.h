#pragma once

#include <optional>

#include <absl/status/statusor.h>
#include <embank/files.h>

#include "io/base/folder.h"

namespace embank::io {

// See LatestCheckpoint. Without `on_note` it says nothing.
absl::StatusOr<std::optional<Folder>> FindLatest(const Folder& folder, const Notes& on_note = {});

}  // namespace embank::io
