#include "cli/launcher/local_shards.h"

#include <array>
#include <csignal>
#include <filesystem>
#include <map>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <embank/client.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/layout.h"
#include "common/threads/deadline.h"

namespace embank::cli {

namespace {

// Each shard's --device and --memory-limit. They are dealt over the devices in turn, and by default
// those on one device share it equally.
absl::StatusOr<std::vector<std::array<std::string, 2>>> Spread(int count, const ShardFlags& flags) {
  std::vector<std::optional<int>> devices;
  for (absl::string_view device : absl::StrSplit(flags.device, ',')) {
    const auto parsed = ParseDevice(std::string(absl::StripAsciiWhitespace(device)));
    EMBANK_RETURN_IF_ERROR(About("--device", parsed.status()));
    devices.push_back(*parsed);
  }
  std::map<std::optional<int>, int> sharers;
  for (int i = 0; i < count; ++i) ++sharers[devices[i % devices.size()]];
  std::vector<std::array<std::string, 2>> spread;
  for (int i = 0; i < count; ++i) {
    const std::optional<int> gpu = devices[i % devices.size()];
    std::string limit = flags.memory_limit;
    if (!gpu) {
      EMBANK_ASSIGN_OR_RETURN(const int64_t bytes, HostMemoryLimit(flags, sharers[gpu]));
      limit = absl::StrCat(bytes);
    }
    if (limit.empty()) limit = absl::StrCat(kDefaultGpuPercent / sharers[gpu], "%");
    spread.push_back(
        {gpu ? absl::StrCat("--device=cuda:", *gpu) : "--device=cpu", "--memory-limit=" + limit});
  }
  return spread;
}

}  // namespace

absl::StatusOr<LocalShards> LocalShards::Start(int count, const ShardFlags& flags) {
  EMBANK_RETURN_IF_ERROR(CheckShardFlags(flags));
  const int64_t partitions = flags.partitions != 0 ? flags.partitions : kDefaultPartitions;
  if (count > partitions) {
    return absl::InvalidArgumentError(absl::StrCat(
        count, " shards cannot share ", Plural(partitions, "partition"), "; raise --partitions"));
  }
  std::vector<std::string> command = {std::filesystem::read_symlink("/proc/self/exe"), "serve",
                                      "--quiet", "--listen=127.0.0.1:0",
                                      absl::StrCat("--partitions=", partitions)};
  if (!flags.simd.empty()) command.push_back("--simd=" + flags.simd);
  if (!flags.token_file.empty()) command.push_back("--token-file=" + flags.token_file);
  if (!flags.checkpoint.empty()) command.push_back("--checkpoint=" + flags.checkpoint);

  if (!flags.dtype.empty()) command.push_back("--dtype=" + flags.dtype);
  EMBANK_ASSIGN_OR_RETURN(const auto spread, Spread(count, flags));
  LocalShards shards;
  if (flags.replicas == 2) {
    if (count < 2) return absl::InvalidArgumentError("two copies need at least two shards");
    EMBANK_ASSIGN_OR_RETURN(shards.store_, LocalStore::Start());
    command.insert(command.end(),
                   {"--replicas=2", "--name=local", "--etcd=" + shards.store_->endpoint()});
    if (!flags.lease.empty()) command.push_back("--lease=" + flags.lease);
  }
  shards.credentials_ = {.tls_ca = "", .token_file = flags.token_file};
  for (const auto& own_flags : spread) {
    std::vector<std::string> whole = command;
    whole.insert(whole.end(), own_flags.begin(), own_flags.end());
    EMBANK_ASSIGN_OR_RETURN(Process process,
                            Process::Start(whole, {.pipe_stdout = true, .own_group = true}));
    shards.processes_.push_back(std::move(process));
  }
  for (const Process& process : shards.processes_) {
    const absl::StatusOr<std::string> line = process.ReadLine(absl::Seconds(60));
    EMBANK_RETURN_IF_ERROR(About("a shard did not start", line.status()));
    shards.addresses_.emplace_back(absl::StripPrefix(*line, "listening on "));
  }
  // Formed here, so that a client given only one of the addresses does not make a cluster of one.
  EMBANK_RETURN_IF_ERROR(
      Client::Connect(shards.addresses_, {.credentials = shards.credentials_}).status());
  return shards;
}

LocalShards::~LocalShards() {
  for (const Process& process : processes_) {
    process.Signal(SIGTERM);
    process.Signal(SIGCONT);
  }
  const Deadline deadline = After(absl::Seconds(5));
  for (Process& process : processes_) process.Wait(Until(deadline));
}

}  // namespace embank::cli
