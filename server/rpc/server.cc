#include "server/rpc/server.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>
#include <grpc/grpc.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "common/exhaustion.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "common/wire/grpc_types.h"
#include "common/wire/local_protocol.h"
#include "common/work_queue.h"
#include "server/rpc/handlers.h"
#include "server/rpc/listen_address.h"
#include "server/rpc/local_server.h"
#include "server/rpc/methods.h"

namespace embank {
namespace {

struct Exchange;

struct Event {
  Exchange* exchange;
};

// One call, from its arrival to its reply. It has one operation under way at a time, and lives
// until both the last of them and the call itself have ended.
struct Exchange {
  enum class Stage { kAwaited, kReading, kReplying };

  Stage stage = Stage::kAwaited;
  const Method* method = nullptr;
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
  grpc::ByteBuffer request;

  Event operation{this};
  Event ending{this};
  std::atomic<int> holds = 2;
  std::atomic<bool> waits = false;  // In the shard's rounds.
  std::atomic<bool> has_ended = false;
};

}  // namespace

class Server::Impl {
 public:
  Impl(Shard& shard, Peers& peers) : shard_(shard) {
    coordinator_.emplace(shard, peers, Coordinator::Options());
  }

  ~Impl() {
    local_.reset();
    if (server_) {
      server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
      // Nothing may be started on a queue that has been shut down.
      std::unique_lock lock(mutex_);
      all_ended_.wait(lock, [this] { return exchanges_ == 0; });
    }
    coordinator_.reset();
    shard_.Halt();
    if (!queue_) return;
    queue_->Shutdown();
    for (std::thread& thread : pollers_) thread.join();
    Poll();
  }

  absl::Status Listen(const HostPort& address, absl::FunctionRef<absl::Status()> before_serving) {
    EMBANK_RETURN_IF_ERROR(CheckCanBind(address));
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &port_);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, wire::kHttp2FrameBytes);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) return absl::FailedPreconditionError("cannot listen on " + address.ToString());

    EMBANK_RETURN_IF_ERROR(before_serving());
    shard_.Proceed();
    if (shard_.snapshot()) coordinator_->Wake();
    local_.emplace(wire::local::SocketName(shard_.instance(), port_),
                   Services{shard_, *coordinator_});
    for (size_t i = std::clamp<size_t>(UsableCores(), 2, 32); i > 0; --i) {
      AwaitCall();
      pollers_.emplace_back([this] { Poll(); });
    }
    return absl::OkStatus();
  }

  int port() const { return port_; }

 private:
  void AwaitCall() {
    {
      std::lock_guard lock(mutex_);
      ++exchanges_;
    }
    auto* exchange = new Exchange;
    exchange->context.AsyncNotifyWhenDone(&exchange->ending);
    service_.RequestCall(&exchange->context, &exchange->stream, queue_.get(), queue_.get(),
                         &exchange->operation);
  }

  void Release(Exchange* exchange) {
    if (--exchange->holds > 0) return;
    delete exchange;
    std::lock_guard lock(mutex_);
    if (--exchanges_ == 0) all_ended_.notify_all();
  }

  void Poll() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      Exchange* const exchange = static_cast<Event*>(tag)->exchange;
      if (tag == &exchange->ending) {
        exchange->has_ended = true;
        if (exchange->waits) shard_.rounds().DropEnded();
        Release(exchange);
      } else if (exchange->stage == Exchange::Stage::kAwaited && ok) {
        AwaitCall();
        Read(exchange);
      } else if (exchange->stage == Exchange::Stage::kReading) {
        Dispatch(exchange);
      } else {
        if (exchange->stage == Exchange::Stage::kAwaited)
          exchange->holds = 1;  // No call came, so none ends.
        Release(exchange);
      }
    }
  }

  static void Read(Exchange* exchange) {
    exchange->method = FindMethod(exchange->context.method());
    if (exchange->method == nullptr) {
      Fail(exchange, absl::UnimplementedError("no method " + Quote(exchange->context.method())));
      return;
    }
    exchange->stage = Exchange::Stage::kReading;
    exchange->stream.Read(&exchange->request, &exchange->operation);
  }

  void Dispatch(Exchange* exchange) {
    const Lane lane = exchange->method->lane;
    if (lane == Lane::kInline || lane == Lane::kWaiting) {
      Answer(exchange);
      return;
    }
    const absl::Status queued = CatchExhaustion("it", [&] {
      QueueOf(lane).Add([this, exchange] { Answer(exchange); });
      return absl::OkStatus();
    });
    if (!queued.ok()) Fail(exchange, queued);
  }

  WorkQueue& QueueOf(Lane lane) {
    if (lane == Lane::kSlow) return slow_lane_;
    return lane == Lane::kCoordinator ? coordinator_lane_ : from_coordinator_lane_;
  }

  void Answer(Exchange* exchange) {
    const absl::Status status = CatchExhaustion("it", [&]() -> absl::Status {
      EMBANK_ASSIGN_OR_RETURN(const wire::Message request, wire::FromGrpc(exchange->request));
      exchange->request.Clear();
      const Services services{shard_, *coordinator_};
      if (exchange->method->lane != Lane::kWaiting) {
        Send(exchange, exchange->method->handle(services, request));
        return absl::OkStatus();
      }
      exchange->waits = true;
      return exchange->method->begin(services, request,
                                     {[exchange] { return exchange->has_ended.load(); },
                                      [exchange](const Reply& reply) { Send(exchange, reply); }});
    });
    if (!status.ok()) Fail(exchange, status);
  }

  static void Send(Exchange* exchange, const Reply& reply) {
    if (!reply.ok()) return Fail(exchange, reply.status());
    grpc::ByteBuffer bytes;
    const absl::Status packed = CatchExhaustion("it", [&] {
      bytes = wire::ToGrpc(*reply);
      return absl::OkStatus();
    });
    // The call has taken effect, so failing now must not look like a refusal.
    if (!packed.ok()) return Fail(exchange, absl::UnavailableError(packed.message()));
    exchange->stage = Exchange::Stage::kReplying;
    exchange->stream.WriteAndFinish(bytes, grpc::WriteOptions(), grpc::Status::OK,
                                    &exchange->operation);
  }

  static void Fail(Exchange* exchange, const absl::Status& status) {
    exchange->stage = Exchange::Stage::kReplying;
    exchange->stream.Finish(wire::ToGrpc(status), &exchange->operation);
  }

  Shard& shard_;
  std::optional<Coordinator> coordinator_;

  std::optional<LocalServer> local_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  std::vector<std::thread> pollers_;
  WorkQueue slow_lane_{4};
  WorkQueue coordinator_lane_{32};
  WorkQueue from_coordinator_lane_{4};

  std::mutex mutex_;  // Guards exchanges_.
  std::condition_variable all_ended_;
  size_t exchanges_ = 0;
};

Server::Server(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Server::~Server() = default;

int Server::port() const { return impl_->port(); }

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const HostPort& address, Shard& shard, Peers& peers,
    absl::FunctionRef<absl::Status()> before_serving) {
  // Never undone. After a client has stopped reading, shutting gRPC down waits 10 s for a poller,
  // and a stopping shard needs that time to save its rows.
  grpc_init();
  auto impl = std::make_unique<Impl>(shard, peers);
  EMBANK_RETURN_IF_ERROR(impl->Listen(address, before_serving));
  return std::unique_ptr<Server>(new Server(std::move(impl)));
}

}  // namespace embank
