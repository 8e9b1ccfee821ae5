#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "common/base/random_id.h"

namespace embank::test {

// An empty directory that goes away with the test.
class ScratchDirectory {
 public:
  ScratchDirectory() { std::filesystem::create_directory(path_); }
  ~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  // Returns the file's full path.
  std::string Write(const std::string& name, const std::string& content) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << content;
    return path_ / name;
  }

 private:
  const std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("embank test " + std::to_string(RandomId()));
};

}  // namespace embank::test
