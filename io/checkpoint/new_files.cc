#include "io/checkpoint/new_files.h"

#include "common/base/status_macros.h"
#include "io/base/checksum.h"

namespace embank::io {
namespace {

constexpr size_t kMostUnsynced = 8;  // Files that the disk may still be busy with.

}  // namespace

absl::StatusOr<SavedFile> NewFiles::Write(const std::string& name, const FileContents& contents,
                                          size_t rows) {
  std::vector<Bytes> parts = contents.tensors;
  parts.insert(parts.begin(), BytesOf(contents.header));
  SavedFile saved{name, 0, Checksum(parts), static_cast<int64_t>(rows)};
  names_.push_back(name);
  EMBANK_ASSIGN_OR_RETURN(std::unique_ptr<FileWriter> file,
                          folder_.file_system().Create(folder_.PathOf(name)));
  for (Bytes part : parts) {
    EMBANK_RETURN_IF_ERROR(WriteTo(*file, part));
    saved.bytes += std::ssize(part);
  }
  const bool may_wait = file->StartClosing();
  open_.push_back(std::move(file));
  EMBANK_RETURN_IF_ERROR(CloseDownTo(may_wait ? kMostUnsynced : 0));
  return saved;
}

absl::Status NewFiles::CloseDownTo(size_t count) {
  while (open_.size() > count) {
    const std::unique_ptr<FileWriter> file = std::move(open_.front());
    open_.pop_front();
    EMBANK_RETURN_IF_ERROR(file->Close());
  }
  return absl::OkStatus();
}

void NewFiles::RemoveAll() {
  DropOpen();
  for (const std::string& name : std::exchange(names_, {})) folder_.Remove(name).IgnoreError();
}

}  // namespace embank::io
