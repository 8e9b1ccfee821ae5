#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include "common/base/text.h"
#include "io/base/system.h"

struct gzFile_s;

namespace embank::io {

// Reads a regular file from front to back, unpacking it if it is gzipped.
class Input {
 public:
  static absl::StatusOr<Input> Open(const Path& path);

  const Path& path() const { return path_; }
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

  Path path_;
  Descriptor file_;  // Empty if the file is gzipped, since stream_ then owns it.
  std::shared_ptr<gzFile_s> stream_;
  int64_t file_bytes_ = 0;
  int64_t read_bytes_ = 0;  // Up to the buffer's end.
  int64_t position_ = 0;
  std::string buffer_;
  size_t begin_ = 0;  // Of what has not been consumed.
  bool ended_ = false;
};

}  // namespace embank::io
