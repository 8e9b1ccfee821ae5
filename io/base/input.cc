#include "io/base/input.h"

#include <fcntl.h>
#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include <embank/interrupt.h>

#include "common/base/status_macros.h"

namespace embank::io {
namespace {

constexpr size_t kReadBytes = size_t{256} << 10;
constexpr int64_t kBestCompression = 1032;  // That deflate can reach.

}  // namespace

absl::StatusOr<Input> Input::Open(const Path& path) {
  Input input;
  input.path_ = path;
  EMBANK_ASSIGN_OR_RETURN(input.file_, io::Open(path, O_RDONLY));
  EMBANK_ASSIGN_OR_RETURN(input.file_bytes_, SizeOf(input.file_, path));
  // zlib goes by two bytes, which may also be the length of a safetensors header.
  std::string start(3, 0);
  EMBANK_RETURN_IF_ERROR(input.ReadMore(start).status());
  if (start != "\x1f\x8b\x08") return input;
  gzFile_s* const opened = gzdopen(input.file_.get(), "rb");
  if (opened == nullptr) throw std::bad_alloc();
  input.file_.Release();
  input.stream_.reset(opened, gzclose);
  gzbuffer(opened, kReadBytes / 2);
  return input;
}

int64_t Input::MostRemaining() const {
  return file_bytes_ * (gzipped() ? kBestCompression : 1) - position_;
}

absl::StatusOr<size_t> Input::ReadMore(std::span<char> out) {
  if (!gzipped()) {
    out = out.first(std::min<size_t>(out.size(), file_bytes_ - read_bytes_));
    EMBANK_RETURN_IF_ERROR(ReadAt(file_, path_, read_bytes_, std::as_writable_bytes(out)));
    return out.size();
  }
  const int read = gzread(stream_.get(), out.data(), out.size());
  const int system_error = errno;
  int error = Z_OK;
  gzerror(stream_.get(), &error);
  if (error == Z_ERRNO) return SystemError("read", path_, system_error);
  if (error == Z_MEM_ERROR) throw std::bad_alloc();
  if (error != Z_OK)
    return Refuse("its gzip data is ", error == Z_BUF_ERROR ? "cut short" : "damaged");
  return read;
}

absl::StatusOr<std::string_view> Input::Peek(size_t count) {
  while (buffer_.size() - begin_ < count && !ended_) {
    if (InterruptScope::Interrupted()) return absl::CancelledError("interrupted");
    buffer_.erase(0, std::exchange(begin_, 0));
    const size_t kept = buffer_.size();
    const int64_t most = std::max<int64_t>(MostRemaining() - std::ssize(buffer_), 1);
    buffer_.resize(kept + std::min<size_t>(kReadBytes, most));
    const absl::StatusOr<size_t> read = ReadMore(std::span(buffer_).subspan(kept));
    buffer_.resize(kept + read.value_or(0));
    EMBANK_RETURN_IF_ERROR(read.status());
    read_bytes_ += static_cast<int64_t>(*read);
    ended_ = *read == 0;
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
  if (!gzipped() && count > buffered && count <= MostRemaining()) {
    buffer_.clear();
    begin_ = 0;
    read_bytes_ = position_ += count;
    return absl::OkStatus();
  }
  for (; count > 0; count -= kReadBytes) {
    EMBANK_RETURN_IF_ERROR(Take(std::min<size_t>(count, kReadBytes), what).status());
  }
  return absl::OkStatus();
}

absl::Status Input::Finish() {
  while (gzipped() && !ended_) {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view bytes, Peek(kReadBytes));
    Consume(bytes.size());
  }
  return absl::OkStatus();
}

}  // namespace embank::io
