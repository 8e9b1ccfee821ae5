#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/file_system.h>

#include "io/base/system.h"

namespace embank::io {

// A folder of some file system, which need not exist. Its path may be a URL, so it is kept as text.
class Folder {
 public:
  // A null `file_system` is the local one.
  Folder(const Path& path,  // NOLINT(google-explicit-constructor)
         std::shared_ptr<FileSystem> file_system = {});

  FileSystem& file_system() const { return *file_system_; }
  const std::string& path() const { return path_; }
  std::string PathOf(const std::string& name) const;
  Folder Child(const std::string& name) const { return {PathOf(name), file_system_}; }

  // The same folder, under the one spelling of its path. The next two want such a folder.
  absl::StatusOr<Folder> Resolve() const;
  std::string name() const;
  std::optional<Folder> Above() const;  // None for a root or a bucket.

  // Empty if there is no such folder, as is the way of object stores.
  absl::StatusOr<std::vector<FileEntry>> List() const;

  // A small file's first `most_bytes`.
  absl::StatusOr<std::string> ReadText(const std::string& name, int64_t most_bytes) const;
  absl::Status CreateText(const std::string& name, const std::string& text) const;

  // It is no error if the file is not there.
  absl::Status Remove(const std::string& name) const;

 private:
  std::string path_;
  std::shared_ptr<FileSystem> file_system_;
};

}  // namespace embank::io
