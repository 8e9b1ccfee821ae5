#pragma once

#include <optional>

#include <absl/status/statusor.h>

#include "io/base/folder.h"

namespace embank::io {

// See LatestCheckpoint.
absl::StatusOr<std::optional<Folder>> FindLatest(const Folder& folder);

}  // namespace embank::io
