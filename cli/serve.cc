#include <malloc.h>
#include <pthread.h>
#include <sched.h>

#include <csignal>
#include <iostream>
#include <limits>

#include <absl/strings/str_cat.h>
#include <absl/synchronization/mutex.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "cli/commands.h"
#include "cli/units.h"
#include "common/simd.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "server/restart/data_directory.h"
#include "server/rpc/grpc_peers.h"
#include "server/rpc/listen_address.h"
#include "server/rpc/server.h"
#include "server/storage/host_memory.h"

namespace embank::cli {
namespace {

// gRPC reads every request into fresh blocks from malloc. By default glibc hands those back to the
// kernel after each request and faults them in again for the next. One arena bounds what it keeps.
void KeepRequestMemory() {
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 24 << 20);
}

// A shard that wakes on the core of a trainer on the same machine would otherwise interrupt it
// before it has called the other shards. A policy that the user chose is left alone.
void DoNotPreemptOnWaking() {
  const sched_param none{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &none);
}

// Whether any of `signals`, which are blocked, had arrived.
bool TakePending(const sigset_t& signals) {
  const timespec now{};
  bool any = false;
  while (sigtimedwait(&signals, nullptr, &now) > 0) any = true;
  return any;
}

int64_t AvailableHostMemory() {
  const absl::StatusOr<HostMemory> memory = ReadHostMemory();
  return memory.ok() ? memory->available : std::numeric_limits<int64_t>::max();
}

absl::StatusOr<ListenAddress> CheckAddresses(const ServeFlags& flags) {
  if (!flags.advertise.empty()) {
    EMBANK_RETURN_IF_ERROR(About("--advertise", ValidateShardAddress(flags.advertise)));
  }
  const absl::StatusOr<HostPort> wanted = ParseHostPort(flags.listen);
  EMBANK_RETURN_IF_ERROR(About("--listen", wanted.status()));
  EMBANK_ASSIGN_OR_RETURN(ListenAddress listen, ResolveListenAddress(*wanted));
  if (!listen.loopback && !flags.insecure) {
    return absl::InvalidArgumentError(
        absl::StrCat(flags.listen,
                     " is beyond loopback, where anyone who reaches the port can read and change "
                     "the tables; on a network that you trust, add --insecure"));
  }
  return listen;
}

// Where a shard holds its rows, and how many bytes of them.
struct Storage {
  std::unique_ptr<Device> gpu;
  int64_t memory_limit = 0;

  Device& device() const { return gpu ? *gpu : HostDevice(); }
};

absl::StatusOr<Storage> OpenStorage(const ShardFlags& flags) {
  const absl::StatusOr<std::optional<int>> index = ParseDevice(flags.device);
  EMBANK_RETURN_IF_ERROR(About("--device", index.status()));
  Storage storage;
  if (const std::optional<int> gpu = *index) {
    OpenedGpu opened = OpenGpu(*gpu);
    if (!opened.device)
      return absl::FailedPreconditionError(
          absl::StrCat("cannot use cuda:", *gpu, ": ", opened.refusal));
    storage.gpu = std::move(opened.device);
    const std::string limit =
        flags.memory_limit.empty() ? absl::StrCat(kDefaultGpuPercent, "%") : flags.memory_limit;
    EMBANK_ASSIGN_OR_RETURN(storage.memory_limit, ParseSize(limit, opened.total_bytes));
  } else {
    EMBANK_ASSIGN_OR_RETURN(storage.memory_limit, HostMemoryLimit(flags, 1));
  }
  return storage;
}

}  // namespace

absl::StatusOr<int> Serve(const ServeFlags& flags) {
  EMBANK_RETURN_IF_ERROR(CheckShardFlags(flags.shard));
  EMBANK_ASSIGN_OR_RETURN(ListenAddress listen, CheckAddresses(flags));
  KeepRequestMemory();
  DoNotPreemptOnWaking();
  // Debian builds Abseil with its deadlock detector on, and gRPC takes many of its locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  spdlog::set_default_logger(spdlog::stderr_color_mt("embank"));
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");
  spdlog::set_level(flags.quiet ? spdlog::level::err : spdlog::level::info);

  // Blocked before any thread starts, so that they arrive only at sigwait.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // A log reader that goes away must not take the tables with it.
  std::signal(SIGXFSZ, SIG_IGN);  // Nor must a limit on the size of files.

  EMBANK_ASSIGN_OR_RETURN(const Storage storage, OpenStorage(flags.shard));
  GrpcPeers peers;
  ShardOptions options{.memory_limit = storage.memory_limit,
                       .available_memory = AvailableHostMemory,
                       .advertised_address = flags.advertise,
                       .wanted_partitions = static_cast<uint32_t>(flags.shard.partitions),
                       .device = &storage.device(),
                       .peers = &peers};
  std::optional<DataDirectory> directory;
  std::unique_ptr<Shard> shard;
  if (flags.data_dir.empty()) {
    shard = std::make_unique<Shard>(std::move(options));
  } else {
    EMBANK_ASSIGN_OR_RETURN(directory, DataDirectory::Open(flags.data_dir));
    EMBANK_ASSIGN_OR_RETURN(shard, directory->LoadShard(std::move(options)));
  }
  // Told to stop while it was loading: the files are as they were, so there is nothing to save.
  if (directory && TakePending(stop_signals)) return kDone;
  const auto start = [&] {
    return Server::Start(listen.address, *shard, peers, [&] {
      return directory ? directory->ForgetRows(*shard) : absl::OkStatus();
    });
  };
  EMBANK_ASSIGN_OR_RETURN(std::unique_ptr<Server> server, start());
  listen.address.port = server->port();
  spdlog::info("{} shard with {} for tables on {}, using {}",
               shard->snapshot() ? "restarted" : "blank",
               FormatBytes(static_cast<double>(storage.memory_limit)), storage.device().name(),
               ActiveSimdTarget());
  std::cout << "listening on " << listen.address.ToString() << std::endl;

  for (bool has_failed = false;; has_failed = true) {
    int received = 0;
    sigwait(&stop_signals, &received);
    spdlog::info(directory ? "stopping, and saving the rows held here"
                           : "stopping; the rows held here are discarded");
    server.reset();
    const absl::Status saved = directory ? directory->Save(*shard) : absl::OkStatus();
    if (saved.ok()) return kDone;
    if (has_failed || !shard->CheckDevice().ok())
      return About("the rows were not saved, and are lost", saved);
    TakePending(stop_signals);  // Those were sent before anyone could know of the failure.
    spdlog::error(
        "{}; serving on, so that no rows are lost. The next signal tries again, and then stops in "
        "any case",
        std::string(saved.message()));
    EMBANK_ASSIGN_OR_RETURN(server, start());
  }
}

}  // namespace embank::cli
