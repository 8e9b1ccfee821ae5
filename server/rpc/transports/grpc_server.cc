#include "server/rpc/transports/grpc_server.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <utility>

#include <absl/strings/numbers.h>
#include <embank/limits.h>
#include <google/protobuf/message_lite.h>
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/net/grpc_types.h"
#include "common/threads/work_queue.h"
#include "common/wire/methods.h"
#include "server/net/rare_warning.h"

namespace embank {
namespace {

constexpr TransportTraits kGrpc{.label = "grpc",
                                .name = "gRPC",
                                .needs_admission = true,
                                .carries_every_method = true,
                                .shares_threads = true};
constexpr std::chrono::milliseconds kWatchInterval{200};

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

// It has one operation under way at a time, or waits for the dispatcher, and lives until both its
// last operation and the call itself have ended.
class GrpcServer::GrpcCall final : public IncomingCall {
 public:
  struct Event {
    GrpcCall* call;
  };

  explicit GrpcCall(GrpcServer& server)
      : IncomingCall(server.dispatcher_, kGrpc), server_(server) {}

  void Await() {
    context_.AsyncNotifyWhenDone(&ending_);
    server_.service_->RequestCall(&context_, &stream_, server_.queue_.get(), server_.queue_.get(),
                                  &operation_);
  }

  void Handle(const Event* event, bool ok) {
    if (event == &ending_) return DropHolds(NoteCallerGone() ? 2 : 1);
    switch (stage_) {
      case Stage::kAwaited:
        if (!ok) return server_.Forget(this);  // No call came, so none ends.
        server_.AwaitCall();
        return Begin(ReadHeader());
      case Stage::kReading:
        if (!ok && method().shape == Shape::kConversation) return Finish(absl::OkStatus());
        return Dispatch(TakeRequest());
      case Stage::kWriting:
        if (!ok) return DropHolds(1);
        return method().shape == Shape::kConversation ? ReadRequest() : Pause();
      case Stage::kPausing:
        return is_caller_gone() ? DropHolds(1) : WatchAgain();
      case Stage::kFinishing:
        if (!ok) NoteReplyLost();
        return DropHolds(1);
    }
  }

 private:
  enum class Stage { kAwaited, kReading, kWriting, kPausing, kFinishing };

  absl::string_view Metadata(const char* key) const {
    const auto found = context_.client_metadata().find(key);
    if (found == context_.client_metadata().end()) return {};
    return {found->second.data(), found->second.size()};
  }

  Header ReadHeader() const {
    Header header{context_.method(),
                  server_.dispatcher_.guard().RightsOf(Metadata(wire::kTokenKey))};
    if (int64_t bytes = 0; absl::SimpleAtoi(Metadata(wire::kBytesKey), &bytes) && bytes >= 0)
      header.bytes = bytes;
    return header;
  }

  void ReadRequest() override {
    stage_ = Stage::kReading;
    stream_.Read(&request_, &operation_);
  }

  absl::StatusOr<Request> TakeRequest() {
    if (!request_.Valid() &&
        (is_caller_gone() || context_.deadline() < std::chrono::system_clock::now()))
      return absl::CancelledError("the call ended before its request came");
    Request request;
    EMBANK_RETURN_IF_ERROR(CatchExhaustion("it", [&]() -> absl::Status {
      EMBANK_ASSIGN_OR_RETURN(request.message, wire::FromGrpc(request_));
      return absl::OkStatus();
    }));
    if (method().shape != Shape::kWatch) request_.Clear();
    return request;
  }

  void Answer(const Reply& reply) override {
    if (reply.ok() && method().shape == Shape::kWatch) {
      auto bytes = wire::ArrayReader(reply->fragments).Read<char>(reply->size());
      if (last_watched_ == bytes) return Pause();
      last_watched_ = std::move(bytes);
    }
    IncomingCall::Answer(reply);
  }

  void Pause() {
    stage_ = Stage::kPausing;
    alarm_.emplace().Set(server_.queue_.get(), std::chrono::system_clock::now() + kWatchInterval,
                         &operation_);
  }

  void WatchAgain() {
    absl::StatusOr<Request> request = TakeRequest();
    request.ok() ? RunHandler(*std::move(request)) : Answer(request.status());
  }

  absl::Status SendReply(const wire::Message& reply) override {
    const grpc::ByteBuffer bytes = wire::ToGrpc(reply);
    if (method().shape == Shape::kConversation || method().shape == Shape::kWatch) {
      stage_ = Stage::kWriting;
      stream_.Write(bytes, &operation_);
    } else {
      stage_ = Stage::kFinishing;
      stream_.WriteAndFinish(bytes, grpc::WriteOptions(), grpc::Status::OK, &operation_);
    }
    return absl::OkStatus();
  }

  void SendError(const absl::Status& error) override { Finish(error); }
  std::string Connection() const override { return context_.peer(); }
  void MarkBusy() override { context_.AddTrailingMetadata(wire::kBusyKey, "1"); }
  void CutOff() override { context_.TryCancel(); }

  void Finish(const absl::Status& status) {
    stage_ = Stage::kFinishing;
    stream_.Finish(wire::ToGrpc(status), &operation_);
  }

  void DropHolds(int count) {
    if (holds_.fetch_sub(count) > count) return;
    End();
    server_.Forget(this);
  }

  GrpcServer& server_;
  Stage stage_ = Stage::kAwaited;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer request_;
  std::optional<std::vector<char>> last_watched_;  // The answer that a watch sent last.
  std::optional<grpc::Alarm> alarm_;

  Event operation_{this};
  Event ending_{this};
  std::atomic<int> holds_ = 2;  // One for its operations, and one for the end of the call.
};

GrpcServer::GrpcServer(Dispatcher& dispatcher)
    : dispatcher_(dispatcher), service_(std::make_unique<grpc::AsyncGenericService>()) {}

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Create(const wire::ShardIdentity& identity,
                                                               Dispatcher& dispatcher) {
  // Never undone. After a client has stopped reading, shutting gRPC down waits 10 s for a poller,
  // and a stopping shard needs that time to save its rows.
  grpc_init();
  LimitGrpcsLog();
  std::unique_ptr<GrpcServer> server(new GrpcServer(dispatcher));
  EMBANK_ASSIGN_OR_RETURN(server->credentials_, GrpcCredentials::Create(identity));
  grpc::ServerBuilder builder;
  server->acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      server->credentials_->get());
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, wire::kHttp2FrameBytes);
  LimitConnections(builder);
  server->queue_ = builder.AddCompletionQueue();
  builder.RegisterAsyncGenericService(server->service_.get());
  server->server_ = builder.BuildAndStart();
  if (!server->server_) return absl::FailedPreconditionError("gRPC did not start");
  return server;
}

GrpcServer::~GrpcServer() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(200));
  {
    // Nothing may be started on a queue that has been shut down.
    MutexLock lock(mutex_);
    while (living_calls_ > 0) all_ended_.Wait(mutex_);
  }
  queue_->Shutdown();
  for (std::thread& thread : pollers_) thread.join();
  Poll();
}

void GrpcServer::Start() {
  for (size_t i = std::clamp<size_t>(UsableCores(), 2, 32); i > 0; --i) {
    AwaitCall();
    pollers_.emplace_back([this] { Poll(); });
  }
}

void GrpcServer::Adopt(int listener, int socket) {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
  connection.listener_fd = listener;
  connection.fd = socket;
  acceptor_->HandleNewConnection(&connection);
}

void GrpcServer::AwaitCall() {
  {
    MutexLock lock(mutex_);
    ++living_calls_;
  }
  (new GrpcCall(*this))->Await();
}

void GrpcServer::Poll() {
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) {
    const auto* event = static_cast<GrpcCall::Event*>(tag);
    event->call->Handle(event, ok);
  }
}

void GrpcServer::Forget(GrpcCall* call) {
  delete call;
  MutexLock lock(mutex_);
  if (--living_calls_ == 0) all_ended_.NotifyAll();
}

}  // namespace embank
