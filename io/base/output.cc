#include "io/base/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <cstdlib>
#include <utility>

#include <absl/strings/str_format.h>

#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank::io {

absl::StatusOr<std::unique_ptr<Output>> Output::Create(const Path& path) {
  // Renaming would put a file in the place of a device, or of a link to the user's real target.
  std::error_code ignored;
  const std::filesystem::file_status existing = std::filesystem::status(path, ignored);
  if (std::filesystem::is_directory(existing) || !path.has_filename())
    return SystemError("write", path, EISDIR);
  if (path.string().find('\0') != std::string::npos) return SystemError("write", path, EINVAL);
  if (std::filesystem::is_other(existing)) {
    return absl::InvalidArgumentError(Quote(path.string()) +
                                      " is a pipe or a device; give a regular file");
  }
  std::unique_ptr<Output> output(new Output);
  output->path_ =
      std::filesystem::exists(existing) ? std::filesystem::canonical(path, ignored) : path;
  const Path temporary =
      FolderOf(output->path_) / absl::StrFormat("embank-%016x.partial", RandomId());
  output->file_ =
      Descriptor(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!output->file_) return SystemError("write", path);
  output->temporary_ = temporary;
  if (std::filesystem::exists(existing))  // A private file stays private.
    fchmod(output->file_.get(), static_cast<mode_t>(existing.permissions()) & 0777);
  // Floats hardly compress, so the fastest level loses little. "T" writes without gzip.
  output->stream_ = gzdopen(fcntl(output->file_.get(), F_DUPFD_CLOEXEC, 0),
                            path.extension() == ".gz" ? "wb1" : "wbT");
  if (output->stream_ == nullptr) return SystemError("write", path);
  gzbuffer(output->stream_, 1 << 17);
  return output;
}

Output::~Output() {
  if (stream_ != nullptr) gzclose(stream_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status Output::Write(Bytes bytes) {
  return gzfwrite(bytes.data(), 1, bytes.size(), stream_) == bytes.size()
             ? absl::OkStatus()
             : SystemError("write", path_);
}

absl::Status Output::Commit() {
  if (gzclose(std::exchange(stream_, nullptr)) != Z_OK) return SystemError("write", path_);
  EMBANK_RETURN_IF_ERROR(Sync(file_, path_));
  EMBANK_RETURN_IF_ERROR(Replace(temporary_, path_));
  temporary_.clear();
  return absl::OkStatus();
}

absl::StatusOr<ScratchFile> ScratchFile::Create() {
  const char* const folder = getenv("TMPDIR");
  std::string name = Path(folder != nullptr && *folder != 0 ? folder : "/tmp") / "embank-XXXXXX";
  Descriptor file(mkostemp(name.data(), O_CLOEXEC));
  if (!file) return SystemError("write", name);
  unlink(name.c_str());
  return ScratchFile{std::move(file), name};
}

}  // namespace embank::io
