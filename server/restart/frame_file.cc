#include "server/restart/frame_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <string>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/buffer.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "io/base/checksum.h"

namespace embank {
namespace {

struct FileHeader {
  std::array<char, 12> magic = {'e', 'm', 'b', 'a', 'n', 'k', '-', 's', 'h', 'a', 'r', 'd'};
  uint32_t format = kFormatOfTwoCopies;
};

struct FrameHeader {
  uint64_t bytes = 0;
  std::array<char, 16> checksum = {};

  bool operator==(const FrameHeader&) const = default;
};

FrameHeader HeaderOf(const wire::Message& message) {
  FrameHeader header{message.size()};
  io::Checksum(message.fragments).copy(header.checksum.data(), header.checksum.size());
  return header;
}

absl::Status WriteTo(const io::Path& path, absl::FunctionRef<absl::Status(FrameSink)> fill,
                     uint32_t format) {
  EMBANK_ASSIGN_OR_RETURN(const Descriptor file, io::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  const auto write = [&](const wire::Message& message) {
    const FrameHeader header = HeaderOf(message);
    EMBANK_RETURN_IF_ERROR(io::WriteAll(file, path, std::as_bytes(std::span(&header, 1))));
    for (const wire::Bytes fragment : message.fragments)
      EMBANK_RETURN_IF_ERROR(io::WriteAll(file, path, fragment));
    sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);  // The disk works meanwhile.
    return absl::OkStatus();
  };
  const FileHeader header{.format = format};
  EMBANK_RETURN_IF_ERROR(io::WriteAll(file, path, std::as_bytes(std::span(&header, 1))));
  EMBANK_RETURN_IF_ERROR(fill(write));
  EMBANK_RETURN_IF_ERROR(write({}));
  return io::Sync(file, path);
}

}  // namespace

absl::Status WriteFrames(const io::Path& path, absl::FunctionRef<absl::Status(FrameSink)> fill,
                         uint32_t format) {
  const io::Path partial = PartialOf(path);
  absl::Status status =
      CatchExhaustion("the shard", [&] { return WriteTo(partial, fill, format); });
  if (status.ok()) status = io::Replace(partial, path);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

absl::StatusOr<FrameReader> FrameReader::Open(const io::Path& path) {
  EMBANK_ASSIGN_OR_RETURN(Descriptor file, io::Open(path, O_RDONLY));
  EMBANK_ASSIGN_OR_RETURN(const int64_t size, io::SizeOf(file, path));
  FrameReader reader(path, std::move(file), size);
  FileHeader header;
  EMBANK_RETURN_IF_ERROR(reader.Read(std::as_writable_bytes(std::span(&header, 1))));
  if (header.magic != FileHeader().magic) return absl::DataLossError("no embank shard wrote it");
  if (header.format == 0 || header.format > FileHeader().format) {
    return absl::FailedPreconditionError(
        absl::StrCat("it has format version ", header.format, ", which takes a newer embank"));
  }
  return reader;
}

absl::Status FrameReader::Read(std::span<std::byte> out) {
  if (std::ssize(out) > size_ - offset_) return absl::DataLossError("it is cut short");
  offset_ += std::ssize(out);
  return io::ReadAt(file_, path_, offset_ - std::ssize(out), out);
}

absl::StatusOr<std::optional<wire::Message>> FrameReader::Next() {
  absl::Status damaged = absl::DataLossError(absl::StrCat("it is damaged after byte ", offset_));
  FrameHeader header;
  EMBANK_RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(&header, 1))));
  if (header.bytes > kMaxRequestBytes) return damaged;
  const Buffer buffer = AllocateBuffer(header.bytes + 1);
  EMBANK_RETURN_IF_ERROR(Read({buffer.get(), header.bytes}));
  wire::Message message{{{buffer.get(), header.bytes}}, buffer};
  if (HeaderOf(message) != header) return damaged;
  if (header.bytes == 0) return std::nullopt;
  return message;
}

}  // namespace embank
