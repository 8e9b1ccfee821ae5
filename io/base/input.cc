#include "io/base/input.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include <embank/interrupt.h>

#include "common/base/status_macros.h"

namespace embank::io {
namespace {

constexpr size_t kReadBytes = size_t{256} << 10;
constexpr int64_t kBestCompression = 1032;  // That deflate can reach.

}  // namespace

absl::StatusOr<Input> Input::Open(const Path& path, std::shared_ptr<FileSystem> file_system) {
  Input input;
  input.path_ = path;
  input.file_system_ = file_system ? std::move(file_system) : LocalFileSystem();
  EMBANK_ASSIGN_OR_RETURN(input.file_, input.file_system_->Open(path.native()));
  input.file_bytes_ = input.file_->size();
  // The first two bytes of gzip may also be the length of a safetensors header.
  std::string start(3, 0);
  EMBANK_RETURN_IF_ERROR(input.ReadMore(start).status());
  if (start != "\x1f\x8b\x08") return input;
  input.stream_.reset(new z_stream{}, [](z_stream* stream) {
    inflateEnd(stream);
    delete stream;
  });
  if (inflateInit2(input.stream_.get(), MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  input.packed_.resize(std::min<size_t>(kReadBytes, input.file_bytes_));
  return input;
}

int64_t Input::MostRemaining() const {
  return file_bytes_ * (gzipped() ? kBestCompression : 1) - position_;
}

absl::StatusOr<size_t> Input::ReadMore(std::span<char> out) {
  if (gzipped()) return Unpack(out);
  out = out.first(std::min<size_t>(out.size(), file_bytes_ - read_bytes_));
  EMBANK_RETURN_IF_ERROR(ReadFrom(*file_, read_bytes_, std::as_writable_bytes(out)));
  return out.size();
}

absl::Status Input::Refill(size_t count) {
  const size_t kept = stream_->avail_in;
  if (kept >= count) return absl::OkStatus();
  if (kept > 0) memmove(packed_.data(), stream_->next_in, kept);
  stream_->next_in = packed_.data();
  const size_t more = std::min<size_t>(packed_.size() - kept, file_bytes_ - packed_bytes_);
  EMBANK_RETURN_IF_ERROR(ReadFrom(*file_, packed_bytes_,
                                  std::as_writable_bytes(std::span(packed_).subspan(kept, more))));
  packed_bytes_ += static_cast<int64_t>(more);
  stream_->avail_in = static_cast<uInt>(kept + more);
  return absl::OkStatus();
}

absl::StatusOr<size_t> Input::Unpack(std::span<char> out) {
  z_stream& stream = *stream_;
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  while (stream.avail_out > 0) {
    EMBANK_RETURN_IF_ERROR(Refill(2));
    if (between_members_) {
      // Like gzip, it ignores anything else that follows, such as padding.
      if (stream.avail_in < 2 || stream.next_in[0] != 0x1f || stream.next_in[1] != 0x8b) break;
      inflateReset(&stream);
    }
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result == Z_MEM_ERROR) throw std::bad_alloc();
    between_members_ = result == Z_STREAM_END;
    if (result != Z_OK && !between_members_)
      return Refuse("its gzip data is ", result == Z_BUF_ERROR ? "cut short" : "damaged");
  }
  return out.size() - stream.avail_out;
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
