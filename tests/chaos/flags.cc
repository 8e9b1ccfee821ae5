#include "tests/chaos/flags.h"

#include <map>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "common/base/random_id.h"
#include "tests/support/test_cluster.h"

namespace embank::test {

std::optional<Flags> ParseFlags(const Words& words) {
  Flags flags;
  flags.seed = static_cast<int64_t>(RandomId() % 1'000'000);
  flags.shard = Program("embank");
  const std::map<std::string, int64_t*> numbers = {
      {"--seconds", &flags.seconds},   {"--seed", &flags.seed},
      {"--rows", &flags.rows},         {"--partitions", &flags.partitions},
      {"--rest-ms", &flags.rest_ms},   {"--verbose", &flags.verbose},
      {"--replicas", &flags.replicas}, {"--zones", &flags.zones}};
  if (words.size() % 2 != 0) return std::nullopt;
  for (size_t i = 0; i < words.size(); i += 2) {
    if (words[i] == "--shard") {
      flags.shard = words[i + 1];
    } else if (words[i] == "--hosts") {
      flags.hosts = absl::StrSplit(words[i + 1], ',');
    } else if (words[i] == "--fault-lock") {
      flags.fault_lock = words[i + 1];
    } else if (words[i] == "--lease") {
      if (!absl::ParseDuration(words[i + 1], &flags.lease)) return std::nullopt;
    } else if (!numbers.contains(words[i]) ||
               !absl::SimpleAtoi(words[i + 1], numbers.at(words[i]))) {
      return std::nullopt;
    }
  }
  if (flags.rows < 1 || flags.replicas < 1 || flags.replicas > 2 || flags.zones < 0 ||
      std::ssize(flags.hosts) < flags.replicas + 2)
    return std::nullopt;
  if (flags.zones == 0) flags.zones = 1 + static_cast<uint64_t>(flags.seed) % flags.hosts.size();
  return flags;
}

}  // namespace embank::test
