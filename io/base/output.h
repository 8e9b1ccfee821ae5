#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "io/base/system.h"

struct z_stream_s;

namespace embank::io {

// Writes a file that appears whole at Commit or not at all. A path that ends in .gz is gzipped.
class Output {
 public:
  // A null `file_system` is the local one.
  static absl::StatusOr<std::unique_ptr<Output>> Create(
      const Path& path, std::shared_ptr<FileSystem> file_system = {});
  ~Output() = default;

  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;

  absl::Status Write(Bytes bytes);
  absl::Status Write(std::string_view text) { return Write(BytesOf(text)); }
  absl::Status Commit();

 private:
  Output() = default;

  // Passes `bytes` on to the file, through gzip if need be.
  absl::Status Send(Bytes bytes);
  absl::Status Pack(Bytes bytes, int flush);

  std::shared_ptr<FileSystem> file_system_;
  std::unique_ptr<FileWriter> file_;
  std::vector<std::byte> gathered_;     // Small writes, which have not been sent yet.
  std::shared_ptr<z_stream_s> stream_;  // Null unless the file is gzipped.
  std::vector<std::byte> packed_;       // What the stream writes to.
};

// A file in $TMPDIR that has lost its name, so that nothing stays of it.
struct ScratchFile {
  static absl::StatusOr<ScratchFile> Create();

  Descriptor file;
  Path path;  // For messages.
};

}  // namespace embank::io
