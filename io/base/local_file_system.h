// What io needs of the local file system besides LocalFileSystem().
#pragma once

#include <memory>

#include <absl/status/statusor.h>
#include <embank/file_system.h>

#include "io/base/system.h"

namespace embank::io {

// Reads a file that is open already, as far as it goes now. `path` is for messages.
absl::StatusOr<std::unique_ptr<FileReader>> ReaderOf(Descriptor file, const Path& path);

}  // namespace embank::io
