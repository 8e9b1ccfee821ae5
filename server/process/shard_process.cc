#include "server/process/shard_process.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <iostream>
#include <limits>
#include <utility>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/net/network.h"
#include "common/rows/simd.h"
#include "common/threads/periodic.h"
#include "server/monitoring/http_server.h"
#include "server/process/process_setup.h"
#include "server/process/server.h"
#include "server/replication/replicator.h"
#include "server/restart/data_directory.h"
#include "server/rpc/remote_peers.h"
#include "server/serving/served_checkpoint.h"
#include "server/storage/host_memory.h"

namespace embank {
namespace {

constexpr absl::Duration kLongestHandover = absl::Seconds(15);

int64_t AvailableHostMemory() {
  const absl::StatusOr<HostMemory> memory = ReadHostMemory();
  return memory.ok() ? memory->available : std::numeric_limits<int64_t>::max();
}

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return host.data();
}

// The same after a restart, so that the shard is the same member. 0 if its address will differ.
uint64_t ServingInstance(const CheckpointSource& source, const ShardProcessOptions& options) {
  if (!options.advertised_address.empty())
    return Fingerprint(absl::StrCat(source.fingerprint, " ", options.advertised_address));
  if (options.listen.port == 0) return 0;
  return Fingerprint(
      absl::StrCat(source.fingerprint, " ", HostName(), " ", options.listen.ToString()));
}

std::function<Validity()> ValidityOf(const wire::ShardIdentity& identity) {
  if (!identity) return nullptr;
  return [identity = *identity] {
    const std::shared_ptr<const wire::TlsIdentity> latest = identity.Get();
    return Validity{absl::ToUnixSeconds(latest->valid_from),
                    absl::ToUnixSeconds(latest->valid_until)};
  };
}

HttpServer::Pages PagesOf(const Metrics& metrics) {
  const auto health = [&] {  // Only a new process can use a GPU that has failed.
    const absl::Status device = metrics.CheckDevice();
    return HttpServer::Probe{device.ok(), device.ok() ? "ok" : std::string(device.message())};
  };
  const auto readiness = [&] {
    const Phase phase = metrics.phase();
    return HttpServer::Probe{IsReady(phase), NameOf(phase)};
  };
  return {[&] { return metrics.Text(); }, health, readiness};
}

// A shard and all that serves it. Each member may use those before it.
class ShardProcess {
 public:
  explicit ShardProcess(const ShardProcessOptions& options)
      : options_(options),
        address_(options.listen),
        peers_(wire::MakeNetwork(options.security.toward_peers)),
        metrics_(options.version, ValidityOf(options.security.identity)) {}

  // The probes are answered first, because loading a data directory takes long.
  absl::Status Load() {
    if (options_.metrics_listen) {
      EMBANK_ASSIGN_OR_RETURN(http_,
                              HttpServer::Start(*options_.metrics_listen, PagesOf(metrics_)));
      metrics_address_ = {options_.metrics_listen->host, http_->port()};
    }
    EMBANK_ASSIGN_OR_RETURN(storage_, options_.open_storage());
    ShardOptions shard{.memory_limit = storage_.memory_limit,
                       .available_memory = AvailableHostMemory,
                       .advertised_address = options_.advertised_address,
                       .wanted_partitions = options_.wanted_partitions,
                       .device = &storage_.device(),
                       .peers = &peers_};
    const std::optional<ReplicationOptions>& replication = options_.replication;
    if (replication) {
      shard.cluster_name = replication->name;
      shard.zone = replication->zone.empty() ? HostName() : replication->zone;
    }
    std::optional<SavedCopyState> copies;
    if (!options_.data_directory.empty()) {
      EMBANK_ASSIGN_OR_RETURN(directory_, DataDirectory::Open(options_.data_directory));
      EMBANK_ASSIGN_OR_RETURN(shard_, directory_->LoadShard(std::move(shard), copies));
    } else if (!options_.checkpoint.empty()) {
      EMBANK_ASSIGN_OR_RETURN(CheckpointSource source,
                              CheckpointSource::Open(options_.checkpoint, options_.dtype));
      shard.checkpoint = source.fingerprint;
      shard.instance = ServingInstance(source, options_);
      shard_ = std::make_unique<Shard>(std::move(shard));
      checkpoint_ =
          std::make_unique<ServedCheckpoint>(std::move(source), *shard_, peers_, options_.cluster);
    } else {
      shard_ = std::make_unique<Shard>(std::move(shard));
    }
    if (!replication) return absl::OkStatus();
    replicator_.emplace(
        *shard_, peers_, *replication->store,
        wire::MakeNetwork(options_.security.toward_peers, wire::Transports::kWithoutGrpc),
        replication->lease);
    return copies ? About("cannot load the data directory", replicator_->Load(*copies))
                  : absl::OkStatus();
  }

  absl::Status Listen() {
    const ShardSecurity& security = options_.security;
    ServerOptions options{.address = address_,
                          .identity = security.identity,
                          .guard = {.tokens = security.tokens,
                                    .read_tokens = security.read_tokens,
                                    .read_only = checkpoint_ != nullptr},
                          .memory_limit = storage_.memory_limit,
                          .role = checkpoint_.get()};
    if (replicator_) options.role = options.replicator = &*replicator_;
    const auto forget_rows = [&] {
      return directory_ ? directory_->ForgetRows(*shard_) : absl::OkStatus();
    };
    EMBANK_ASSIGN_OR_RETURN(server_,
                            Server::Start(options, *shard_, peers_, metrics_, forget_rows));
    address_.port = server_->port();
    forgetting_.emplace(options_.mark_lifetime, [this] {
      IgnoringExhaustion([this] { shard_->ForgetIdleWriters(options_.mark_lifetime); });
    });
    metrics_.Watch(*shard_);
    metrics_.SetStopping(false);
    return absl::OkStatus();
  }

  void Announce() const {
    const char* const kind = shard_->holdings() ? "restarted" : "blank";
    spdlog::info("{} shard with {} for tables on {}, using {}", checkpoint_ ? "read-only" : kind,
                 FormatBytes(static_cast<double>(storage_.memory_limit)), storage_.device().name(),
                 ActiveSimdTarget());
    std::cout << "listening on " << address_.ToString() << '\n';
    if (http_) std::cout << "metrics on " << metrics_address_.ToString() << '\n';
    std::cout.flush();
  }

  // After a failure it can listen again.
  absl::Status Stop() {
    metrics_.SetStopping(true);
    const bool has_left = replicator_ && replicator_->HandOver(kLongestHandover);
    const char* const fate =
        directory_ ? ", and saving the rows held here" : "; the rows held here are discarded";
    spdlog::info("stopping{}", checkpoint_ || has_left ? "" : fate);
    forgetting_.reset();
    server_.reset();
    if (!directory_) return absl::OkStatus();
    std::optional<SavedCopyState> copies;
    if (replicator_) {
      EMBANK_ASSIGN_OR_RETURN(copies, replicator_->Save());
    }
    return directory_->Save(*shard_, copies);
  }

  bool has_rows() const { return shard_->CheckDevice().ok(); }

 private:
  const ShardProcessOptions& options_;
  HostPort address_;  // Once it has listened, with the port that it got.
  RemotePeers peers_;
  Storage storage_;
  std::optional<DataDirectory> directory_;
  std::unique_ptr<Shard> shard_;
  std::unique_ptr<ServedCheckpoint> checkpoint_;
  std::optional<Replicator> replicator_;
  Metrics metrics_;
  std::unique_ptr<HttpServer> http_;
  HostPort metrics_address_;
  std::unique_ptr<Server> server_;
  std::optional<Periodic> forgetting_;
};

}  // namespace

absl::Status RunShardProcess(const ShardProcessOptions& options, const sigset_t& stop_signals) {
  ShardProcess shard(options);
  EMBANK_RETURN_IF_ERROR(shard.Load());
  // Told to stop while it was loading: the files are as they were, so there is nothing to save.
  if (TakePending(stop_signals)) return absl::OkStatus();
  EMBANK_RETURN_IF_ERROR(shard.Listen());
  shard.Announce();

  for (bool has_failed = false;; has_failed = true) {
    int received = 0;
    sigwait(&stop_signals, &received);
    const absl::Status saved = shard.Stop();
    if (saved.ok()) return absl::OkStatus();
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

}  // namespace embank
