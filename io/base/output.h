#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>

#include "io/base/system.h"

struct gzFile_s;

namespace embank::io {

// Writes a file that appears whole at Commit or not at all. A path that ends in .gz is gzipped.
class Output {
 public:
  static absl::StatusOr<std::unique_ptr<Output>> Create(const Path& path);
  ~Output();

  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  absl::Status Write(Bytes bytes);
  absl::Status Write(std::string_view text) { return Write(BytesOf(text)); }
  absl::Status Commit();

 private:
  Output() = default;

  Path path_;
  Path temporary_;  // Empty once there is nothing to remove.
  Descriptor file_;
  gzFile_s* stream_ = nullptr;
};

// A file in $TMPDIR that has lost its name, so that nothing stays of it.
struct ScratchFile {
  static absl::StatusOr<ScratchFile> Create();

  Descriptor file;
  Path path;  // For messages.
};

}  // namespace embank::io
