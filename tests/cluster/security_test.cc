// Every call in the service descriptors, with every kind of token, on every transport.
#include <sys/socket.h>

#include <set>
#include <thread>

#include <absl/strings/str_cat.h>
#include <google/protobuf/descriptor.h>

#include "client/routing/cluster.h"
#include "common/net/network.h"
#include "common/net/shm_handshake.h"
#include "common/net/shm_protocol.h"
#include "common/transport/call.h"
#include "common/wire/methods.h"
#include "server/rpc/methods.h"
#include "tests/support/scratch_directory.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

namespace shm = wire::shm;
using absl::StatusCode;
using testing::Each;
using testing::ElementsAre;
using Paths = std::set<std::string>;

constexpr char kHealthCheck[] = "/grpc.health.v1.Health/Check";
constexpr char kHealthWatch[] = "/grpc.health.v1.Health/Watch";
constexpr char kReflection[] = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
constexpr char kOldReflection[] = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";

Paths AllPaths() {
  Paths paths = {kOldReflection};
  for (const google::protobuf::ServiceDescriptor* service : ServedServices()) {
    for (int i = 0; i < service->method_count(); ++i)
      paths.insert(absl::StrCat("/", service->full_name(), "/", service->method(i)->name()));
  }
  return paths;
}

bool IsRefusal(StatusCode code) {
  return code == StatusCode::kUnauthenticated || code == StatusCode::kPermissionDenied;
}

class Secured : public testing::Test {
 protected:
  std::string File(const char* name) const { return scratch_.path() / "secrets" / name; }

  Words MakeFlags() const {
    EXPECT_EQ(RunCommand({EMBANK_MAKE_SECRETS, File(""), "127.0.0.1"}).status, 0);
    return {"--tls-cert",   File("tls.crt"), "--tls-key",         File("tls.key"),
            "--token-file", File("token"),   "--read-token-file", File("read-token")};
  }

  Credentials With(const std::string& token) const { return {File("tls.crt"), token}; }

  // The calls that got past the guard. Each has an empty request.
  Paths AnsweredOverSockets(const std::string& token) {
    Paths answered = AnsweredOver(wire::Transports::kGrpc, token);
    EXPECT_EQ(AnsweredOver(wire::Transports::kTcp, token), answered);
    return answered;
  }

  Paths AnsweredOver(wire::Transports transport, const std::string& token) {
    wire::Endpoint endpoint(cluster_[0].address(),
                            wire::MakeNetwork(Must(wire::Resolve(With(token))), transport));
    Paths answered;
    for (const std::string& path : AllPaths()) {
      if (path == kHealthWatch) continue;  // It never ends; the Python suite makes it.
      wire::Call call{&endpoint, {}};
      wire::CallAll(path.c_str(), {&call, 1}, {.timeout = absl::Seconds(30)});
      EXPECT_NE(call.reply.status().code(), StatusCode::kUnimplemented) << path;
      if (!IsRefusal(call.reply.status().code())) answered.insert(path);
    }
    return answered;
  }

  Paths AnsweredOverSharedMemory(const std::string& token) {
    const auto endpoints = Must(internal::MakeEndpoints(
        cluster_.addresses(), wire::MakeNetwork(Must(wire::Resolve(With(token_))))));
    const std::string name = shm::SocketName(
        Must(internal::Probe(endpoints, absl::Seconds(30))[0]).instance, cluster_[0].port());
    const Descriptor socket = shm::Connect(name);
    EXPECT_TRUE(socket);
    // It goes on, whatever the shard said.
    shm::Greet(socket, name, {{}, wire::Renewable(wire::Tokens{token})});
    const Pages buffer = shm::SendNewBuffer(socket);
    Paths answered;
    for (const std::string& path : AllPaths()) {
      shm::Packet call;
      call.SetText(path);
      shm::Send(socket, call);
      char byte = 0;
      EXPECT_TRUE(Eventually(
          [&] { return recv(socket.get(), &byte, 1, MSG_PEEK) >= 0 || errno != EAGAIN; }));
      const std::optional<shm::Packet> reply = shm::Receive(socket);
      if (!reply) break;
      const auto code = static_cast<StatusCode>(reply->code);
      if (!IsRefusal(code) && code != StatusCode::kUnimplemented) answered.insert(path);
    }
    return answered;
  }

  const ScratchDirectory scratch_;
  const Words flags_ = MakeFlags();
  const std::string token_ = Must(wire::ReadTokens(File("token")))[0];
  const std::string read_token_ = Must(wire::ReadTokens(File("read-token")))[0];
  TestCluster cluster_{2, flags_};
  Client client_ = cluster_.Connect({.credentials = With(token_)});
  Table table_ = Must(client_.CreateTable(Counter("t", 4096, 64)));
};

TEST(Methods, AreExactlyThoseOfTheDescriptors) {
  Paths served;
  for (const Method& method : kMethods) served.insert(method.path);
  EXPECT_EQ(served, AllPaths());
}

TEST_F(Secured, WithoutTheTokenOnlyHealthIsAnswered) {
  for (const std::string& token : {std::string(), token_ + "0", token_.substr(1)}) {
    EXPECT_EQ(AnsweredOverSockets(token), Paths{kHealthCheck});
    EXPECT_EQ(AnsweredOverSharedMemory(token), Paths{});
  }
}

TEST_F(Secured, TheReadOnlyTokenLooksUpAndNothingElse) {
  EXPECT_EQ(AnsweredOverSockets(read_token_),
            (Paths{wire::kLookup, wire::kNearest, wire::kStats, wire::kDescribe, kHealthCheck,
                   kReflection, kOldReflection}));
  EXPECT_EQ(AnsweredOverSharedMemory(read_token_),
            (Paths{wire::kLookup, wire::kDescribe, kHealthCheck}));
}

TEST_F(Secured, TheTokenMayMakeEveryCall) {
  Paths all = AllPaths();
  all.erase(kHealthWatch);
  EXPECT_EQ(AnsweredOverSockets(token_), all);
  EXPECT_TRUE(AnsweredOverSharedMemory(token_).contains(wire::kUpdate));
}

TEST_F(Secured, AClientGivesNoBufferToASocketThatCannotProveTheToken) {
  const std::string name = shm::SocketName(1, cluster_[0].port());
  const Descriptor listener = shm::Listen(name);
  for (const Words& impostors_tokens : {Words{}, Words{"a guess"}}) {
    const Descriptor socket = shm::Connect(name);
    const Descriptor accepted(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    const std::jthread impostor([&] { shm::Welcome(accepted, name, impostors_tokens); });
    EXPECT_FALSE(shm::Greet(socket, name, *Must(wire::Resolve(With(token_)))));
    shutdown(socket.get(), SHUT_RDWR);
  }
}

TEST_F(Secured, RowsMoveBetweenShards) {
  EXPECT_THAT(client_.transports(), ElementsAre("shm", "shm"));
  ASSERT_OK(table_.Update(Range(4096), Floats(size_t{4096} * 64, -1)));
  const TestShard third(flags_);
  ASSERT_OK(client_.AddShards({third.address()}));
  ASSERT_OK(client_.RemoveShards(cluster_.addresses()));
  EXPECT_THAT(AllRows(table_), Each(1));
}

TEST_F(Secured, AShardWithoutATokenGetsNoRows) {
  const TestShard open({"--tls-cert", File("tls.crt"), "--tls-key", File("tls.key")});
  EXPECT_ERROR(client_.AddShards({open.address()}), kUnauthenticated, "it has no token");
  EXPECT_EQ(client_.addresses().size(), 2);
}

TEST_F(Secured, AShardWithAnotherTokenIsNotAdded) {
  const TestShard stranger({"--tls-cert", File("tls.crt"), "--tls-key", File("tls.key"),
                            "--token-file", File("read-token")});
  EXPECT_ERROR(client_.AddShards({stranger.address()}), kUnauthenticated, stranger.address());
  EXPECT_THAT(AllRows(table_), Each(0));
}

}  // namespace
}  // namespace embank::test
