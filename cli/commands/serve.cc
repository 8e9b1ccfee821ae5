#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <iostream>
#include <limits>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "cli/commands/commands.h"
#include "cli/flags/shard_security.h"
#include "cli/flags/units.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/rows/simd.h"
#include "server/monitoring/http_server.h"
#include "server/net/listener.h"
#include "server/process/process_setup.h"
#include "server/process/server.h"
#include "server/restart/data_directory.h"
#include "server/rpc/transports/grpc_peers.h"
#include "server/serving/served_checkpoint.h"
#include "server/storage/host_memory.h"

namespace embank::cli {
namespace {

int64_t AvailableHostMemory() {
  const absl::StatusOr<HostMemory> memory = ReadHostMemory();
  return memory.ok() ? memory->available : std::numeric_limits<int64_t>::max();
}

absl::StatusOr<ListenAddress> ReadListenAddress(const char* flag, const std::string& text) {
  const absl::StatusOr<HostPort> wanted = ParseHostPort(text);
  EMBANK_RETURN_IF_ERROR(About(flag, wanted.status()));
  return ResolveListenAddress(*wanted);
}

absl::Status CheckFlags(const ServeFlags& flags) {
  EMBANK_RETURN_IF_ERROR(CheckShardFlags(flags.shard));
  if (!flags.advertise.empty())
    EMBANK_RETURN_IF_ERROR(About("--advertise", ValidateShardAddress(flags.advertise)));
  for (const std::string& address : SplitAddresses(flags.cluster))
    EMBANK_RETURN_IF_ERROR(About("--cluster", ValidateShardAddress(address)));
  return absl::OkStatus();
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

// The same after a restart, so that the shard is the same member. 0 if its address will differ.
uint64_t ServingInstance(const CheckpointSource& source, const ServeFlags& flags,
                         const HostPort& listen) {
  if (!flags.advertise.empty())
    return Fingerprint(absl::StrCat(source.fingerprint, " ", flags.advertise));
  std::array<char, HOST_NAME_MAX + 1> host{};
  if (listen.port == 0 || gethostname(host.data(), HOST_NAME_MAX) != 0) return 0;
  return Fingerprint(absl::StrCat(source.fingerprint, " ", host.data(), " ", listen.ToString()));
}

// A shard and all that serves it. Each member may use those before it.
class ShardProcess {
 public:
  ShardProcess(const ServeFlags& flags, const HostPort& listen, const ShardSecurity& security)
      : flags_(flags),
        peers_(security.toward_peers),
        options_{.address = listen,
                 .tls = {security.certificate, security.key},
                 .guard = {security.token, security.read_token, !flags.shard.checkpoint.empty()}} {}

  // The probes are answered first, because loading a data directory takes long.
  absl::Status Load() {
    if (!flags_.metrics_listen.empty()) {
      EMBANK_ASSIGN_OR_RETURN(const ListenAddress listen,
                              ReadListenAddress("--metrics-listen", flags_.metrics_listen));
      EMBANK_ASSIGN_OR_RETURN(http_, HttpServer::Start(listen.address, metrics_));
      metrics_address_ = {listen.address.host, http_->port()};
    }
    EMBANK_ASSIGN_OR_RETURN(storage_, OpenStorage(flags_.shard));
    options_.memory_limit = storage_.memory_limit;
    ShardOptions options{.memory_limit = storage_.memory_limit,
                         .available_memory = AvailableHostMemory,
                         .advertised_address = flags_.advertise,
                         .wanted_partitions = static_cast<uint32_t>(flags_.shard.partitions),
                         .device = &storage_.device(),
                         .peers = &peers_};
    if (!flags_.data_dir.empty()) {
      EMBANK_ASSIGN_OR_RETURN(directory_, DataDirectory::Open(flags_.data_dir));
      EMBANK_ASSIGN_OR_RETURN(shard_, directory_->LoadShard(std::move(options)));
    } else if (!flags_.shard.checkpoint.empty()) {
      EMBANK_ASSIGN_OR_RETURN(CheckpointSource source,
                              CheckpointSource::Open(flags_.shard.checkpoint));
      options.checkpoint = source.fingerprint;
      options.instance = ServingInstance(source, flags_, options_.address);
      shard_ = std::make_unique<Shard>(std::move(options));
      options_.role =
          &checkpoint_.emplace(std::move(source), *shard_, peers_, SplitAddresses(flags_.cluster));
    } else {
      shard_ = std::make_unique<Shard>(std::move(options));
    }
    return absl::OkStatus();
  }

  absl::Status Listen() {
    EMBANK_ASSIGN_OR_RETURN(server_, Server::Start(options_, *shard_, peers_, metrics_, [&] {
                              return directory_ ? directory_->ForgetRows(*shard_)
                                                : absl::OkStatus();
                            }));
    options_.address.port = server_->port();
    metrics_.Watch(*shard_);
    metrics_.SetStopping(false);
    return absl::OkStatus();
  }

  void Announce() const {
    const char* const kind = shard_->holdings() ? "restarted" : "blank";
    spdlog::info("{} shard with {} for tables on {}, using {}", checkpoint_ ? "read-only" : kind,
                 FormatBytes(static_cast<double>(storage_.memory_limit)), storage_.device().name(),
                 ActiveSimdTarget());
    std::cout << "listening on " << options_.address.ToString() << '\n';
    if (http_) std::cout << "metrics on " << metrics_address_.ToString() << '\n';
    std::cout.flush();
  }

  // After a failure it can listen again.
  absl::Status Stop() {
    const char* const fate =
        directory_ ? ", and saving the rows held here" : "; the rows held here are discarded";
    spdlog::info("stopping{}", checkpoint_ ? "" : fate);
    metrics_.SetStopping(true);
    server_.reset();
    return directory_ ? directory_->Save(*shard_) : absl::OkStatus();
  }

  bool has_rows() const { return shard_->CheckDevice().ok(); }

 private:
  const ServeFlags& flags_;
  GrpcPeers peers_;
  ServerOptions options_;
  Storage storage_;
  std::optional<DataDirectory> directory_;
  std::unique_ptr<Shard> shard_;
  std::optional<ServedCheckpoint> checkpoint_;
  Metrics metrics_{EMBANK_VERSION};
  std::unique_ptr<HttpServer> http_;
  HostPort metrics_address_;
  std::unique_ptr<Server> server_;
};

}  // namespace

absl::StatusOr<int> Serve(const ServeFlags& flags) {
  const sigset_t stop_signals = PrepareShardProcess(flags.quiet);
  EMBANK_RETURN_IF_ERROR(CheckFlags(flags));
  EMBANK_ASSIGN_OR_RETURN(const ListenAddress listen, ReadListenAddress("--listen", flags.listen));
  EMBANK_ASSIGN_OR_RETURN(const ShardSecurity security, ReadShardSecurity(flags, listen));
  ShardProcess shard(flags, listen.address, security);
  EMBANK_RETURN_IF_ERROR(shard.Load());
  // Told to stop while it was loading: the files are as they were, so there is nothing to save.
  if (TakePending(stop_signals)) return kDone;
  EMBANK_RETURN_IF_ERROR(shard.Listen());
  shard.Announce();

  for (bool has_failed = false;; has_failed = true) {
    int received = 0;
    sigwait(&stop_signals, &received);
    const absl::Status saved = shard.Stop();
    if (saved.ok()) return kDone;
    if (has_failed || !shard.has_rows())
      return About("the rows were not saved, and are lost", saved);
    TakePending(stop_signals);  // Those were sent before anyone could know of the failure.
    spdlog::error(
        "{}; serving on, so that no rows are lost. The next signal tries again, and then stops in "
        "any case",
        std::string(saved.message()));
    EMBANK_RETURN_IF_ERROR(shard.Listen());
  }
}

}  // namespace embank::cli
