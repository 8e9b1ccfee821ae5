#pragma once

#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "io/base/folder.h"
#include "io/checkpoint/data_file.h"
#include "io/checkpoint/manifest.h"

namespace embank::io {

// Writes one rank's files of a save, and lets the disk work on the last few meanwhile.
class NewFiles {
 public:
  explicit NewFiles(Folder folder) : folder_(std::move(folder)) {}

  absl::StatusOr<SavedFile> Write(const std::string& name, const FileContents& contents,
                                  size_t rows);

  // Makes them all durable.
  absl::Status CloseAll() { return CloseDownTo(0); }

  // Gives up those that are still open.
  void DropOpen() { open_.clear(); }
  void RemoveAll();

 private:
  absl::Status CloseDownTo(size_t count);

  const Folder folder_;
  std::vector<std::string> names_;
  std::deque<std::unique_ptr<FileWriter>> open_;
};

}  // namespace embank::io
