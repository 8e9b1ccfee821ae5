#include "io/base/folder.h"

#include <algorithm>
#include <utility>

#include "common/base/status_macros.h"

namespace embank::io {

Folder::Folder(const Path& path, std::shared_ptr<FileSystem> file_system)
    : path_(path.native()),
      file_system_(file_system ? std::move(file_system) : LocalFileSystem()) {}

std::string Folder::PathOf(const std::string& name) const {
  return path_.empty() || path_.ends_with('/') ? path_ + name : path_ + "/" + name;
}

absl::StatusOr<Folder> Folder::Resolve() const {
  EMBANK_ASSIGN_OR_RETURN(std::string path, file_system_->Resolve(path_));
  while (path.size() > 1 && path.ends_with('/') && !path.ends_with("://")) path.pop_back();
  return Folder(path, file_system_);
}

std::string Folder::name() const {
  const size_t slash = path_.rfind('/');
  return slash == std::string::npos ? path_ : path_.substr(slash + 1);
}

std::optional<Folder> Folder::Above() const {
  const size_t slash = path_.rfind('/');
  if (slash == std::string::npos || slash + 1 == path_.size()) return std::nullopt;
  const std::string above = path_.substr(0, std::max<size_t>(slash, 1));
  if (above.ends_with(":/")) return std::nullopt;
  return Folder(above, file_system_);
}

absl::StatusOr<std::vector<FileEntry>> Folder::List() const {
  absl::StatusOr<std::vector<FileEntry>> entries = file_system_->List(path_);
  if (absl::IsNotFound(entries.status())) return std::vector<FileEntry>();
  return entries;
}

absl::StatusOr<std::string> Folder::ReadText(const std::string& name, int64_t most_bytes) const {
  EMBANK_ASSIGN_OR_RETURN(const std::unique_ptr<FileReader> file, file_system_->Open(PathOf(name)));
  std::string text(std::clamp<int64_t>(file->size(), 0, most_bytes), 0);
  EMBANK_RETURN_IF_ERROR(ReadFrom(*file, 0, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status Folder::CreateText(const std::string& name, const std::string& text) const {
  EMBANK_ASSIGN_OR_RETURN(const std::unique_ptr<FileWriter> file,
                          file_system_->Create(PathOf(name)));
  EMBANK_RETURN_IF_ERROR(WriteTo(*file, BytesOf(text)));
  return file->Close();
}

absl::Status Folder::Remove(const std::string& name) const {
  const absl::Status status = file_system_->Remove(PathOf(name));
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace embank::io
