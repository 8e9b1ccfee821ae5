#include "common/net/renewable.h"

#include <sys/stat.h>

#include <absl/strings/str_cat.h>

namespace embank::wire {

std::string VersionOfFiles(const std::vector<std::string>& paths) {
  std::string version;
  for (const std::string& path : paths) {
    struct stat file = {};
    if (stat(path.c_str(), &file) == 0 && !S_ISREG(file.st_mode)) return "";
    absl::StrAppend(&version, file.st_dev, " ", file.st_ino, " ", file.st_size, " ",
                    file.st_ctim.tv_sec, ".", file.st_ctim.tv_nsec, "\n");
  }
  return version;
}

}  // namespace embank::wire
