#include "server/process/server.h"

#include <algorithm>
#include <optional>
#include <utility>

#include <embank/limits.h>
#include <google/protobuf/message_lite.h>
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "common/base/status_macros.h"
#include "common/net/grpc_types.h"
#include "common/net/shm_protocol.h"
#include "server/net/listener.h"
#include "server/net/rare_warning.h"
#include "server/rpc/transports/grpc_server.h"
#include "server/rpc/transports/shm_server.h"

namespace embank {
namespace {

int64_t MemoryForCalls(int64_t memory_limit) {
  return std::clamp(memory_limit / 16, kMaxRequestBytes, int64_t{2} << 30);
}

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const ServerOptions& options) {
  if (options.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({options.key, options.certificate});
  return grpc::SslServerCredentials(tls);
}

void LimitConnections(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // What a call that waits for memory can send ahead. Probing would raise it to many megabytes.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 512 << 10);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 256);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 600'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
}

// gRPC logs a line for each failed handshake, and protobuf for each malformed text, so a port
// scanner could fill the disk. Their later versions log through Abseil instead.
void LimitGrpcsLog() {
#if !__has_include(<absl/log/log.h>)
  if (std::getenv("GRPC_VERBOSITY") != nullptr) return;
  google::protobuf::SetLogHandler(nullptr);
  gpr_set_log_function([](gpr_log_func_args* line) {
    static auto* const warning = new RareWarning;  // gRPC's threads outlive the exit handlers.
    warning->Log(std::string("gRPC: ") + line->message);
  });
#endif
}

}  // namespace

class Server::Impl {
 public:
  Impl(const ServerOptions& options, Shard& shard, Peers& peers, Metrics& metrics)
      : shard_(shard),
        metrics_(metrics),
        guard_(options.guard),
        coordinator_(std::make_unique<Coordinator>(shard, peers, Coordinator::Options())),
        services_{shard, *coordinator_, options.checkpoint} {}

  ~Impl() {
    listener_.Stop();
    local_.reset();
    if (server_) {
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
      exchanges_->WaitUntilAllHaveEnded();
    }
    coordinator_.reset();
    shard_.Halt();
    if (exchanges_) exchanges_->Stop();
  }

  absl::Status Listen(const ServerOptions& options,
                      absl::FunctionRef<absl::Status()> before_serving) {
    EMBANK_ASSIGN_OR_RETURN(port_, listener_.Bind(options.address));
    grpc::ServerBuilder builder;
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        CredentialsOf(options));
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, wire::kHttp2FrameBytes);
    LimitConnections(builder);
    exchanges_.emplace(builder, services_, guard_, metrics_, MemoryForCalls(options.memory_limit));
    server_ = builder.BuildAndStart();
    if (!server_) return absl::FailedPreconditionError("gRPC did not start");

    EMBANK_RETURN_IF_ERROR(before_serving());
    shard_.Proceed();
    if (shard_.snapshot() && options.checkpoint == nullptr) coordinator_->Wake();
    local_.emplace(wire::shm::SocketName(shard_.instance(), port_), services_, guard_, metrics_);
    exchanges_->Start();
    listener_.Start([this](int socket) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
      connection.listener_fd = listener_.socket();
      connection.fd = socket;
      acceptor_->HandleNewConnection(&connection);
    });
    return absl::OkStatus();
  }

  int port() const { return port_; }

 private:
  Shard& shard_;
  Metrics& metrics_;
  const Guard guard_;
  std::unique_ptr<Coordinator> coordinator_;
  const Services services_;

  std::optional<LocalServer> local_;
  std::optional<Exchanges> exchanges_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  Listener listener_;
  int port_ = 0;
};

Server::Server(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Server::~Server() = default;

int Server::port() const { return impl_->port(); }

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const ServerOptions& options, Shard& shard, Peers& peers, Metrics& metrics,
    absl::FunctionRef<absl::Status()> before_serving) {
  // Never undone. After a client has stopped reading, shutting gRPC down waits 10 s for a poller,
  // and a stopping shard needs that time to save its rows.
  grpc_init();
  LimitGrpcsLog();
  auto impl = std::make_unique<Impl>(options, shard, peers, metrics);
  EMBANK_RETURN_IF_ERROR(impl->Listen(options, before_serving));
  return std::unique_ptr<Server>(new Server(std::move(impl)));
}

}  // namespace embank
