#include <algorithm>
#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "cli/commands/commands.h"
#include "cli/flags/shard_security.h"
#include "cli/flags/units.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/declarations.h"
#include "server/kernels/host_codec.h"
#include "server/kernels/on_threads.h"
#include "server/net/listener.h"
#include "server/process/process_setup.h"
#include "server/process/shard_process.h"

namespace embank::cli {
namespace {

absl::Status CheckServeFlags(const ServeFlags& flags) {
  EMBANK_RETURN_IF_ERROR(CheckShardFlags(flags.shard));
  if (flags.shard.replicas == 1 &&
      !(flags.store.etcd + flags.store.name + flags.store.ca + flags.zone).empty())
    return absl::InvalidArgumentError("--etcd, --name and --zone need --replicas 2");
  if (!std::ranges::all_of(flags.zone, absl::ascii_isgraph) || flags.zone.size() > 253)
    return absl::InvalidArgumentError("--zone: " + Quote(flags.zone) +
                                      " is not a word of up to 253 ASCII characters");
  if (!flags.advertise.empty())
    EMBANK_RETURN_IF_ERROR(About("--advertise", ValidateShardAddress(flags.advertise)));
  for (const std::string& address : SplitAddresses(flags.cluster))
    EMBANK_RETURN_IF_ERROR(About("--cluster", ValidateShardAddress(address)));
  return absl::OkStatus();
}

absl::StatusOr<Storage> OpenStorage(const ShardFlags& flags) {
  const absl::StatusOr<std::optional<int>> index = ParseDevice(flags.device);
  EMBANK_RETURN_IF_ERROR(About("--device", index.status()));
  Storage storage;
  if (const std::optional<int> gpu = *index) {
    OpenedGpu opened = OpenGpu(*gpu);
    if (!opened.device)
      return absl::FailedPreconditionError(
          absl::StrCat("cannot use cuda:", *gpu, ": ", opened.refusal));
    storage.gpu = WithHostCodec(OnThreads(std::move(opened.device)));
    const std::string limit =
        flags.memory_limit.empty() ? absl::StrCat(kDefaultGpuPercent, "%") : flags.memory_limit;
    EMBANK_ASSIGN_OR_RETURN(storage.memory_limit, ParseSize(limit, opened.total_bytes));
  } else {
    EMBANK_ASSIGN_OR_RETURN(storage.memory_limit, HostMemoryLimit(flags, 1));
  }
  return storage;
}

absl::StatusOr<ShardProcessOptions> ReadServeFlags(const ServeFlags& flags) {
  EMBANK_RETURN_IF_ERROR(CheckServeFlags(flags));
  ShardProcessOptions options;
  options.version = EMBANK_VERSION;
  EMBANK_ASSIGN_OR_RETURN(const ListenAddress listen, ReadListenAddress("--listen", flags.listen));
  options.listen = listen.address;
  EMBANK_ASSIGN_OR_RETURN(options.security, ReadShardSecurity(flags, listen));
  if (!flags.metrics_listen.empty()) {
    EMBANK_ASSIGN_OR_RETURN(const ListenAddress metrics,
                            ReadListenAddress("--metrics-listen", flags.metrics_listen));
    options.metrics_listen = metrics.address;
  }
  options.advertised_address = flags.advertise;
  options.open_storage = [shard = flags.shard] { return OpenStorage(shard); };
  options.wanted_partitions = static_cast<uint32_t>(flags.shard.partitions);
  options.mark_lifetime = absl::Seconds(flags.forget_writers_after);
  options.data_directory = flags.data_dir;
  options.checkpoint = flags.shard.checkpoint;
  options.dtype = FindStoredType(flags.shard.dtype);
  options.cluster = SplitAddresses(flags.cluster);
  if (flags.shard.replicas == 2) {
    ReplicationOptions& replication =
        options.replication.emplace(ReplicationOptions{flags.store.name, flags.zone, {}, {}});
    EMBANK_ASSIGN_OR_RETURN(replication.lease, ReadLease(flags.shard));
    EMBANK_ASSIGN_OR_RETURN(replication.store, OpenStore(flags.store));
  }
  return options;
}

}  // namespace

absl::StatusOr<int> Serve(const ServeFlags& flags) {
  const sigset_t stop_signals = PrepareShardProcess(flags.quiet);
  EMBANK_ASSIGN_OR_RETURN(const ShardProcessOptions options, ReadServeFlags(flags));
  EMBANK_RETURN_IF_ERROR(RunShardProcess(options, stop_signals));
  return kDone;
}

}  // namespace embank::cli
