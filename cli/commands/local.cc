#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <optional>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/launcher/local_shards.h"
#include "common/base/address.h"
#include "common/base/status_macros.h"
#include "common/net/security.h"

namespace embank::cli {
namespace {

// Blocks the signals that Supervise waits for. Threads started later inherit that.
sigset_t BlockSignals() {
  std::signal(SIGCHLD, SIG_DFL);  // If a parent ignored it, children would leave no exit status.
  sigset_t signals;
  sigemptyset(&signals);
  for (int signal : {SIGINT, SIGTERM, SIGCHLD}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Asks for a SIGCHLD whenever a parent thread ends, which wakes Supervise to see whether the whole
// process has.
absl::Status WatchParent(int parent) {
  prctl(PR_SET_PDEATHSIG, SIGCHLD);
  if (getppid() == parent) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--parent: process ", parent, " did not start this one, or has ended"));
}

void Announce(LocalShards& shards, const LocalFlags& flags) {
  if (flags.json) {
    nlohmann::ordered_json report = {{"addresses", shards.addresses()}};
    for (const Process& process : shards.processes()) report["pids"].push_back(process.pid());
    std::cout << report << std::endl;
  } else if (flags.command.empty()) {
    std::cerr << "The shards are running; Ctrl-C stops them. For your trainer:\n";
    std::cout << "export " << kClusterVariable << "=" << absl::StrJoin(shards.addresses(), ",")
              << std::endl;
  }
}

// Runs until the command ends or, without one, until told to stop. If a shard dies the others stay
// up, so that clients can say which one is missing.
int Supervise(LocalShards& shards, std::optional<Process>& command, const sigset_t& signals,
              const LocalFlags& flags) {
  const int parent = flags.parent;
  std::vector<bool> ended(shards.processes().size());
  size_t running = ended.size();
  while (command || running > 0) {
    siginfo_t received{};
    if (sigwaitinfo(&signals, &received) < 0) continue;
    if (parent != 0 && getppid() != parent) return kFailed;
    if (received.si_signo != SIGCHLD) {
      if (!command) return running == ended.size() || flags.shard.replicas == 2 ? kDone : kFailed;
      // The terminal's Ctrl-C has reached the command already.
      if (received.si_code != SI_KERNEL) command->Signal(received.si_signo);
      continue;
    }
    for (size_t i = 0; i < ended.size(); ++i) {
      const std::optional<int> status = shards.processes()[i].Wait(absl::ZeroDuration());
      if (!status || ended[i]) continue;
      ended[i] = true;
      --running;
      std::cerr << "embank: shard " << shards.addresses()[i] << " ended with status " << *status
                << (flags.shard.replicas == 1 || running == 0
                        ? "; its rows are lost\n"
                        : "; its backups, if it had any, take over\n");
    }
    if (const auto status = command ? command->Wait(absl::ZeroDuration()) : std::nullopt) {
      return *status;
    }
  }
  return kFailed;
}

}  // namespace

absl::StatusOr<int> Local(const LocalFlags& flags) {
  const sigset_t signals = BlockSignals();
  if (flags.parent != 0) EMBANK_RETURN_IF_ERROR(WatchParent(flags.parent));
  EMBANK_ASSIGN_OR_RETURN(LocalShards shards, LocalShards::Start(flags.shards, flags.shard));
  Announce(shards, flags);
  std::optional<Process> command;
  if (!flags.command.empty()) {
    setenv(kClusterVariable, absl::StrJoin(shards.addresses(), ",").c_str(), 1);
    // Credentials for some other cluster would keep the command from this one.
    unsetenv(wire::kTlsCaVariable);
    if (!flags.shard.token_file.empty()) {
      unsetenv(wire::kTokenVariable);
      setenv(wire::kTokenFileVariable, std::filesystem::absolute(flags.shard.token_file).c_str(),
             1);
    }
    EMBANK_ASSIGN_OR_RETURN(command, Process::Start(flags.command, {}));
  }
  return Supervise(shards, command, signals, flags);
}

}  // namespace embank::cli
