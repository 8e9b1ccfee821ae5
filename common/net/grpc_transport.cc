#include "common/net/grpc_transport.h"

#include <algorithm>
#include <list>
#include <optional>
#include <thread>
#include <utility>

#include <absl/strings/match.h>
#include <embank/limits.h>
#include <grpc/support/time.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include "common/base/status_macros.h"
#include "common/net/grpc_types.h"
#include "common/net/tls_diagnosis.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "common/wire/methods.h"

namespace embank::wire {
namespace {

constexpr absl::Duration kLongestDiagnosis = absl::Milliseconds(500);

// gRPC's channel, which here always has a connection of its own.
using GrpcConnection = std::shared_ptr<grpc::Channel>;

gpr_timespec ToGrpc(Deadline deadline) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(absl::ToInt64Nanoseconds(Until(deadline)), GPR_TIMESPAN));
}

// gRPC wraps the reason for a failed connection in layers of its own.
std::string InnermostReason(const std::string& message) {
  const std::string marker = "Failed to connect to remote host: ";
  const size_t start = message.rfind(marker);
  return start == std::string::npos ? message : message.substr(start + marker.size());
}

// Whether something answered at the address, but no HTTP/2 connection came of it.
bool MayBeAboutTls(const std::string& message) {
  return absl::StrContains(message, "failed to connect to all addresses") &&
         !absl::StrContains(message, "Failed to connect to remote host");
}

// A shard never answers CANCELLED itself: gRPC does, when the shard stops or gives up on a call.
bool IsConnectionFailure(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status);
}

class GrpcTransport : public Transport {
 public:
  GrpcTransport(std::string address, SharedSecurity security)
      : address_(std::move(address)), security_(std::move(security)) {}

  const char* name() const override { return "grpc"; }
  std::shared_ptr<Channel> Open() override;

  const std::string& address() const { return address_; }
  const Security& security() const { return *security_; }

  GrpcConnection Connect() {
    MutexLock lock(mutex_);
    if (connection_) return connection_;
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(2 * kMaxRequestBytes);  // The most rows, and a header.
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kHttp2FrameBytes);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A new channel is a new connection.
    const std::shared_ptr<const Trust> trust = security_->trust.Get();
    const auto credentials = trust->pem.empty() ? grpc::InsecureChannelCredentials()
                                                : grpc::SslCredentials({trust->pem, "", ""});
    // The scheme keeps a host called "unix" or "xds" from being read as one.
    connection_ = grpc::CreateCustomChannel("dns:///" + address_, credentials, arguments);
    return connection_;
  }

  // Makes the next attempt resolve the name and connect anew, unless `suspect` is already replaced.
  // That escapes both a connection that died silently and gRPC's own long reconnection backoff.
  void Distrust(const GrpcConnection& suspect) {
    MutexLock lock(mutex_);
    if (connection_ == suspect) connection_.reset();
  }

 private:
  const std::string address_;
  const SharedSecurity security_;
  Mutex mutex_;
  GrpcConnection connection_ ABSL_GUARDED_BY(mutex_);
};

// One attempt, from when it is sent until gRPC has done with it.
struct Rpc {
  size_t call = 0;
  Deadline deadline;
  GrpcTransport* transport = nullptr;
  std::list<Rpc>::iterator self;
  GrpcConnection connection;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer reply;
  grpc::Status status;
};

absl::StatusOr<Message> Conclude(const Rpc& rpc) {
  const absl::Status status = FromGrpc(rpc.status);
  if (!IsConnectionFailure(status)) return status.ok() ? FromGrpc(rpc.reply) : status;
  if (rpc.context.GetServerTrailingMetadata().count(kBusyKey) == 0)
    rpc.transport->Distrust(rpc.connection);
  if (MayBeAboutTls(rpc.status.error_message())) {
    EMBANK_RETURN_IF_ERROR(DiagnoseTls(rpc.transport->address(), rpc.transport->security(),
                                       std::min(Until(rpc.deadline), kLongestDiagnosis)));
  }
  return absl::UnavailableError(InnermostReason(rpc.status.error_message()));
}

struct InFlight {
  grpc::CompletionQueue queue;
  std::list<Rpc> rpcs;

  // Whether everything ended by `deadline`. The queue has been shut down.
  bool Drain(Deadline deadline) {
    void* tag = nullptr;
    bool ok = false;
    auto event = grpc::CompletionQueue::GOT_EVENT;
    while (event == grpc::CompletionQueue::GOT_EVENT) {
      event = queue.AsyncNext(&tag, &ok, ToGrpc(deadline));
    }
    return event == grpc::CompletionQueue::SHUTDOWN;
  }
};

// gRPC ends a cancelled call only after the socket write under way, which a frozen shard never
// accepts. The caller must not wait for that, so a thread of its own does.
void Abandon(std::unique_ptr<InFlight> in_flight) {
  for (Rpc& rpc : in_flight->rpcs) rpc.context.TryCancel();
  in_flight->queue.Shutdown();
  if (in_flight->Drain(After(absl::Milliseconds(10)))) return;
  std::thread([stuck = std::move(in_flight)] {
    while (!stuck->Drain(After(kLongestWait))) {
    }
  }).detach();
}

class GrpcInbox : public Inbox {
 public:
  ~GrpcInbox() override { Abandon(std::move(in_flight_)); }

  void Start(const Attempt& attempt, GrpcTransport& transport, const GrpcConnection& connection) {
    const grpc::ByteBuffer request = wire::ToGrpc(attempt.request);
    Rpc& rpc = in_flight_->rpcs.emplace_front();
    rpc.call = attempt.call;
    rpc.deadline = attempt.deadline;
    rpc.transport = &transport;
    rpc.self = in_flight_->rpcs.begin();
    rpc.connection = connection;
    rpc.context.AddMetadata(kBytesKey,
                            std::to_string(attempt.request.size() + attempt.reply_bytes));
    if (const std::string token = transport.security().token(); !token.empty())
      rpc.context.AddMetadata(kTokenKey, kTokenPrefix + token);
    rpc.reader = grpc::GenericStub(connection)
                     .PrepareUnaryCall(&rpc.context, attempt.method, request, &in_flight_->queue);
    rpc.reader->StartCall();
    rpc.reader->Finish(&rpc.reply, &rpc.status, &rpc);
  }

  bool expects_any() const override { return !in_flight_->rpcs.empty(); }

  std::optional<Arrival> Next(Deadline until) override {
    void* tag = nullptr;
    bool ok = false;
    if (in_flight_->queue.AsyncNext(&tag, &ok, ToGrpc(until)) != grpc::CompletionQueue::GOT_EVENT)
      return std::nullopt;
    std::list<Rpc> ended;
    ended.splice(ended.end(), in_flight_->rpcs, static_cast<Rpc*>(tag)->self);
    const Rpc& rpc = ended.front();
    absl::StatusOr<Message> reply = Conclude(rpc);
    if (!reply.ok()) reply = rpc.transport->security().Reconsider(reply.status());
    return Arrival{rpc.call, std::move(reply)};
  }

 private:
  std::unique_ptr<InFlight> in_flight_ = std::make_unique<InFlight>();
};

class GrpcChannel : public Channel {
 public:
  explicit GrpcChannel(GrpcTransport& transport) : transport_(transport) {}

  bool Send(const Attempt& attempt, Inboxes& inboxes) override {
    if (attempt.follows_silence) transport_.Distrust(latest_);
    latest_ = transport_.Connect();
    inboxes.Of<GrpcInbox>().Start(attempt, transport_, latest_);
    return true;
  }

  // A connection that is still being made is left to finish, for the next call's sake.
  void NoteSilence() override {
    if (latest_->GetState(false) == GRPC_CHANNEL_READY) transport_.Distrust(latest_);
  }

 private:
  GrpcTransport& transport_;
  GrpcConnection latest_;
};

std::shared_ptr<Channel> GrpcTransport::Open() { return std::make_shared<GrpcChannel>(*this); }

}  // namespace

std::shared_ptr<Transport> MakeGrpcTransport(std::string address, SharedSecurity security) {
  return std::make_shared<GrpcTransport>(std::move(address), std::move(security));
}

}  // namespace embank::wire
