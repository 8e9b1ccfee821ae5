#include "io/base/system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <embank/files.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace {
constexpr char kErrnoPayload[] = "embank.v1/errno";
}

int FileErrorNumber(const absl::Status& status) {
  int error = 0;
  const absl::optional<absl::Cord> payload = status.GetPayload(kErrnoPayload);
  return payload && absl::SimpleAtoi(std::string(*payload), &error) ? error : 0;
}

absl::Status WithFileErrorNumber(absl::Status status, int number) {
  if (number != 0) status.SetPayload(kErrnoPayload, absl::Cord(absl::StrCat(number)));
  return status;
}

namespace io {

bool IsUrl(const std::string& path) {
  const size_t slash = path.find('/');
  if (slash == std::string::npos || slash < 3 || path[slash - 1] != ':') return false;
  const std::string scheme = path.substr(0, slash - 1);
  return absl::ascii_isalpha(scheme[0]) && std::ranges::all_of(scheme, [](char c) {
           return absl::ascii_isalnum(c) || absl::StrContains("+-._:", c);
         });
}

absl::Status SystemError(const char* verb, const Path& path, int error) {
  const absl::Status status(
      error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
      absl::StrCat("cannot ", verb, " ", Quote(path.string()), ": ",
                   std::generic_category().message(error)));
  return WithFileErrorNumber(status, error);
}

absl::StatusOr<Descriptor> Open(const Path& path, int flags) {
  const char* const verb = (flags & O_ACCMODE) == O_RDONLY ? "read" : "write";
  if (path.string().find('\0') != std::string::npos) return SystemError(verb, path, EINVAL);
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return SystemError(verb, path);
  if (S_ISREG(status.st_mode) || (flags & O_DIRECTORY) != 0) return file;
  if (S_ISDIR(status.st_mode)) return SystemError(verb, path, EISDIR);
  return absl::InvalidArgumentError(Quote(path.string()) +
                                    " is a pipe or a device; give a regular file");
}

absl::StatusOr<int64_t> SizeOf(const Descriptor& file, const Path& path) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return SystemError("read", path);
  return status.st_size;
}

absl::Status ReadAt(const Descriptor& file, const Path& path, int64_t offset,
                    std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(file.get(), out.data(), out.size(), offset));
    if (count <= 0) return SystemError("read", path, count == 0 ? ENODATA : errno);
    out = out.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status WriteAll(const Descriptor& file, const Path& path, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(file.get(), bytes.data(), bytes.size()));
    if (count < 0) return SystemError("write", path);
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

// Some file systems have nothing to sync, and say so with EINVAL.
absl::Status Sync(const Descriptor& file, const Path& path) {
  return fsync(file.get()) == 0 || errno == EINVAL ? absl::OkStatus() : SystemError("write", path);
}

absl::Status Replace(const Path& from, const Path& to) {
  EMBANK_ASSIGN_OR_RETURN(const Descriptor folder, Open(FolderOf(to), O_RDONLY | O_DIRECTORY));
  if (rename(from.c_str(), to.c_str()) != 0) return SystemError("write", to);
  return Sync(folder, FolderOf(to));
}

Path FolderOf(const Path& path) {
  std::error_code ignored;
  const Path whole = std::filesystem::absolute(path, ignored);
  const Path name = whole.filename();
  return name.empty() || name == "." || name == ".." ? whole / ".." : whole.parent_path();
}

}  // namespace io
}  // namespace embank
