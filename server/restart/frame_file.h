// A file of checksummed messages, which appears whole or not at all.
#pragma once

#include <cstdint>
#include <optional>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "common/wire/message.h"
#include "io/base/system.h"

namespace embank {

// Format 1 is the same as 2, but none of its marks has expired or ever will.
inline constexpr uint32_t kFormatOfOneCopy = 2;
inline constexpr uint32_t kFormatOfTwoCopies = 3;

using FrameSink = absl::FunctionRef<absl::Status(const wire::Message&)>;

// The file's name until it is whole.
inline io::Path PartialOf(const io::Path& path) { return path.native() + ".partial"; }

// Writes the messages that `fill` gives to its sink, none of them empty, and makes that durable.
absl::Status WriteFrames(const io::Path& path, absl::FunctionRef<absl::Status(FrameSink)> fill,
                         uint32_t format = kFormatOfOneCopy);

class FrameReader {
 public:
  static absl::StatusOr<FrameReader> Open(const io::Path& path);

  // Nothing at the end. DATA_LOSS if the file is damaged or cut short.
  absl::StatusOr<std::optional<wire::Message>> Next();

 private:
  FrameReader(io::Path path, Descriptor file, int64_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  absl::Status Read(std::span<std::byte> out);

  io::Path path_;
  Descriptor file_;
  int64_t size_;
  int64_t offset_ = 0;
};

}  // namespace embank
