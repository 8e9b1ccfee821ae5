#include "cli/local_shards.h"

#include <csignal>
#include <filesystem>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <embank/client.h>

#include "common/deadline.h"
#include "common/layout.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace embank::cli {

absl::StatusOr<LocalShards> LocalShards::Start(int count, const ShardFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(const int64_t memory_limit, CheckShardFlags(flags, count));
  const int64_t partitions = flags.partitions != 0 ? flags.partitions : kDefaultPartitions;
  if (count > partitions) {
    return absl::InvalidArgumentError(absl::StrCat(
        count, " shards cannot share ", Plural(partitions, "partition"), "; raise --partitions"));
  }
  std::vector<std::string> command = {std::filesystem::read_symlink("/proc/self/exe"),
                                      "serve",
                                      "--quiet",
                                      "--listen=127.0.0.1:0",
                                      "--device=" + flags.device,
                                      absl::StrCat("--memory-limit=", memory_limit),
                                      absl::StrCat("--partitions=", partitions)};
  if (!flags.simd.empty()) command.push_back("--simd=" + flags.simd);

  LocalShards shards;
  for (int i = 0; i < count; ++i) {
    EMBANK_ASSIGN_OR_RETURN(Process process,
                            Process::Start(command, {.pipe_stdout = true, .own_group = true}));
    shards.processes_.push_back(std::move(process));
  }
  for (const Process& process : shards.processes_) {
    const absl::StatusOr<std::string> line = process.ReadLine(absl::Seconds(60));
    EMBANK_RETURN_IF_ERROR(About("a shard did not start", line.status()));
    shards.addresses_.emplace_back(absl::StripPrefix(*line, "listening on "));
  }
  // Formed here, so that a client given only one of the addresses does not make a cluster of one.
  EMBANK_RETURN_IF_ERROR(Client::Connect(shards.addresses_).status());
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
