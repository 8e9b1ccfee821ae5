// Files, at the level of the system's calls. Errors name the file and carry its errno.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include <absl/status/statusor.h>
#include <embank/file_system.h>

#include "common/base/descriptor.h"

namespace embank::io {

using Path = std::filesystem::path;
using Bytes = std::span<const std::byte>;

inline Bytes BytesOf(std::string_view text) { return std::as_bytes(std::span(text)); }

// These two spare a file system the calls for no bytes.
inline absl::Status ReadFrom(FileReader& file, int64_t offset, std::span<std::byte> out) {
  return out.empty() ? absl::OkStatus()
                     : file.ReadAt(offset, absl::MakeSpan(out.data(), out.size()));
}
inline absl::Status WriteTo(FileWriter& file, Bytes bytes) {
  return bytes.empty() ? absl::OkStatus()
                       : file.Write(absl::MakeConstSpan(bytes.data(), bytes.size()));
}

// A note for the error of a mount that fails to rename a file.
inline constexpr char kNeedsRename[] =
    "embank must rename files there; for a bucket, give its URL to Python in place of its mount";

// Also true of "s3:/bucket", which is what a library of paths makes of a URL.
bool IsUrl(const std::string& path);

// As in `cannot read "PATH": No such file or directory`.
absl::Status SystemError(const char* verb, const Path& path, int error = errno);

// A regular file or a folder, with open(2)'s `flags`. It never waits, as for a pipe.
absl::StatusOr<Descriptor> Open(const Path& path, int flags);

absl::StatusOr<int64_t> SizeOf(const Descriptor& file, const Path& path);

// Fills `out` from `offset`. A file that ends too soon is an error.
absl::Status ReadAt(const Descriptor& file, const Path& path, int64_t offset,
                    std::span<std::byte> out);

absl::Status WriteAll(const Descriptor& file, const Path& path, Bytes bytes);

absl::Status Sync(const Descriptor& file, const Path& path);

// Renames, and makes that durable.
absl::Status Replace(const Path& from, const Path& to);

// The folder that holds `path`, which may be relative or end in a slash.
Path FolderOf(const Path& path);

}  // namespace embank::io
