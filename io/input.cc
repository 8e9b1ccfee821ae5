#include "io/input.h"

#include <fcntl.h>
#include <zlib.h>

#include <algorithm>
#include <new>

#include <embank/interrupt.h>

#include "common/status_macros.h"

namespace embank::io {
namespace {

constexpr size_t kReadBytes = size_t{256} << 10;
constexpr int64_t kBestCompression = 1032;  // That deflate can reach.

}  // namespace

absl::StatusOr<Input> Input::Open(const Path& path) {
  EMBANK_ASSIGN_OR_RETURN(Descriptor file, io::Open(path, O_RDONLY));
  Input input;
  input.path_ = path;
  EMBANK_ASSIGN_OR_RETURN(input.file_bytes_, SizeOf(file, path));
  gzFile_s* const opened = gzdopen(file.get(), "rb");
  if (opened == nullptr) throw std::bad_alloc();
  file.Release();
  input.file_.reset(opened, gzclose);
  gzbuffer(opened, kReadBytes / 2);
  input.gzipped_ = gzdirect(opened) == 0;
  return input;
}

int64_t Input::MostRemaining() const {
  return file_bytes_ * (gzipped_ ? kBestCompression : 1) - position_;
}

absl::StatusOr<std::string_view> Input::Peek(size_t count) {
  while (buffer_.size() - begin_ < count && !ended_) {
    if (InterruptScope::Interrupted()) return absl::CancelledError("interrupted");
    buffer_.erase(0, std::exchange(begin_, 0));
    const size_t kept = buffer_.size();
    buffer_.resize(kept + kReadBytes);
    const int read = gzread(file_.get(), buffer_.data() + kept, kReadBytes);
    const int system_error = errno;
    buffer_.resize(kept + std::max(read, 0));
    int error = Z_OK;
    gzerror(file_.get(), &error);
    if (error == Z_ERRNO) return SystemError("read", path_, system_error);
    if (error != Z_OK)
      return Refuse("its gzip data is ", error == Z_BUF_ERROR ? "cut short" : "damaged");
    ended_ = read == 0;
  }
  return std::string_view(buffer_).substr(begin_, count);
}

void Input::Consume(size_t count) {
  begin_ += count;
  position_ += static_cast<int64_t>(count);
}

absl::StatusOr<std::string_view> Input::Take(size_t count, const char* what) {
  EMBANK_ASSIGN_OR_RETURN(const std::string_view bytes, Peek(count));
  Consume(bytes.size());
  if (bytes.size() < count) return Refuse("it ends at byte ", position_, ", within ", what);
  return bytes;
}

absl::Status Input::Skip(int64_t count, const char* what) {
  const auto buffered = static_cast<int64_t>(buffer_.size() - begin_);
  if (!gzipped_ && count > buffered && count <= MostRemaining()) {
    buffer_.clear();
    begin_ = 0;
    position_ += count;
    return gzseek(file_.get(), position_, SEEK_SET) < 0 ? SystemError("read", path_)
                                                        : absl::OkStatus();
  }
  for (; count > 0; count -= kReadBytes) {
    EMBANK_RETURN_IF_ERROR(Take(std::min<size_t>(count, kReadBytes), what).status());
  }
  return absl::OkStatus();
}

absl::Status Input::Finish() {
  while (gzipped_ && !ended_) {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view bytes, Peek(kReadBytes));
    Consume(bytes.size());
  }
  return absl::OkStatus();
}

}  // namespace embank::io
