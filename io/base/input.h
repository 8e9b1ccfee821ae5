#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include "common/base/text.h"
#include "io/base/system.h"

struct z_stream_s;

namespace embank::io {

// Reads a regular file from front to back, unpacking it if it is gzipped.
class Input {
 public:
  // A null `file_system` is the local one.
  static absl::StatusOr<Input> Open(const Path& path, std::shared_ptr<FileSystem> file_system = {});

  // Another reader of the same file, from its start, or of another on the same file system.
  absl::StatusOr<Input> Reopen() const { return Open(path_, file_system_); }
  absl::StatusOr<Input> OpenOther(const Path& path) const { return Open(path, file_system_); }

  const Path& path() const { return path_; }
  FileSystem& file_system() const { return *file_system_; }
  bool gzipped() const { return stream_ != nullptr; }
  int64_t position() const { return position_; }

  // An upper bound on the bytes that are left. It is exact unless the file is gzipped.
  int64_t MostRemaining() const;

  // The next `count` bytes, or fewer at the end. They are valid until the next call of this.
  absl::StatusOr<std::string_view> Peek(size_t count);
  void Consume(size_t count);  // At most what Peek gave.

  // Both fail if the file ends first, which they report as cutting `what` short.
  absl::StatusOr<std::string_view> Take(size_t count, const char* what);
  absl::Status Skip(int64_t count, const char* what);

  // Goes on to the end, where a gzipped file has its checksum.
  absl::Status Finish();

  // An INVALID_ARGUMENT that names the file.
  template <typename... Words>
  absl::Status Refuse(const Words&... problem) const {
    return absl::InvalidArgumentError(absl::StrCat(Quote(path_.string()), ": ", problem...));
  }

 private:
  Input() = default;

  // Reads what follows the buffer into `out`, and says how much; 0 at the end.
  absl::StatusOr<size_t> ReadMore(std::span<char> out);
  absl::StatusOr<size_t> Unpack(std::span<char> out);

  // Gives the stream `count` packed bytes or more to work on, if the file has them.
  absl::Status Refill(size_t count);

  Path path_;
  std::shared_ptr<FileSystem> file_system_;
  std::unique_ptr<FileReader> file_;
  std::shared_ptr<z_stream_s> stream_;  // Null unless the file is gzipped.
  std::vector<unsigned char> packed_;   // What the stream reads from.
  int64_t packed_bytes_ = 0;            // Of the file, up to the end of packed_.
  bool between_members_ = false;        // A gzipped file may be several, end to end.
  int64_t file_bytes_ = 0;
  int64_t read_bytes_ = 0;  // Up to the buffer's end.
  int64_t position_ = 0;
  std::string buffer_;
  size_t begin_ = 0;  // Of what has not been consumed.
  bool ended_ = false;
};

}  // namespace embank::io
