#include "server/storage/host_memory.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

namespace embank {
namespace {

namespace fs = std::filesystem;

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* throttle;  // Above it, the kernel all but stops a process that cannot swap.
  const char* usage;
  const char* stat_prefix;  // Of the entries in memory.stat that include descendants.
};

constexpr CgroupFiles kVersion1 = {"sys/fs/cgroup/memory", "memory.limit_in_bytes", nullptr,
                                   "memory.usage_in_bytes", "total_"};
constexpr CgroupFiles kVersion2 = {"sys/fs/cgroup", "memory.max", "memory.high", "memory.current",
                                   ""};

// Nothing if the file is missing or says "max".
std::optional<int64_t> ReadNumber(const fs::path& file) {
  int64_t number = 0;
  if (std::ifstream(file) >> number) return number;
  return std::nullopt;
}

// The number on the line that starts with the word `key`.
std::optional<int64_t> ReadEntry(const fs::path& file, const std::string& key) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    std::string word;
    int64_t number = 0;
    if (std::istringstream(line) >> word >> number && word == key) return number;
  }
  return std::nullopt;
}

// A limit on any ancestor binds too. In a container the path may not exist, because the mount's
// root is the container's own group; walking up reaches that as well.
void ApplyCgroup(const fs::path& root, const CgroupFiles& files, const fs::path& path,
                 HostMemory& memory) {
  for (fs::path group = path.relative_path();; group = group.parent_path()) {
    const fs::path directory = root / files.mount / group;
    std::optional<int64_t> limit = ReadNumber(directory / files.limit);
    const auto high =
        files.throttle != nullptr ? ReadNumber(directory / files.throttle) : std::nullopt;
    if (high) limit = std::min(*high, limit.value_or(*high));
    if (limit && *limit < int64_t{1} << 60) {  // Version 1 writes "no limit" as nearly 2^63.
      int64_t used = ReadNumber(directory / files.usage).value_or(0);
      for (const char* cache : {"active_file", "inactive_file"}) {
        used -= ReadEntry(directory / "memory.stat", absl::StrCat(files.stat_prefix, cache))
                    .value_or(0);
      }
      memory.total = std::min(memory.total, *limit);
      memory.available = std::min(memory.available, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
    if (group.empty()) return;
  }
}

}  // namespace

absl::StatusOr<HostMemory> ReadHostMemory(const fs::path& root) {
  const fs::path meminfo = root / "proc/meminfo";
  const std::optional<int64_t> total_kib = ReadEntry(meminfo, "MemTotal:");
  if (!total_kib) return absl::NotFoundError("cannot read MemTotal in " + meminfo.string());
  HostMemory memory{*total_kib * 1024,
                    ReadEntry(meminfo, "MemAvailable:").value_or(*total_kib) * 1024,
                    *total_kib * 1024};

  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // Each line is NUMBER:CONTROLLERS:PATH.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    for (absl::string_view controller : absl::StrSplit(fields[1], ',')) {
      if (controller.empty()) ApplyCgroup(root, kVersion2, fields[2], memory);
      if (controller == "memory") ApplyCgroup(root, kVersion1, fields[2], memory);
    }
  }
  return memory;
}

int64_t DefaultMemoryLimit(int64_t total, int shards) {
  constexpr int64_t kRoomForRequests = int64_t{128} << 20;
  const int64_t share = total / shards;
  return std::max(share - share / 10 - kRoomForRequests, share / 4);
}

}  // namespace embank
