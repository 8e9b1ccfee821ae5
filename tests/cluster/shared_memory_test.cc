// The way to a shard on the same host: when it is taken, and what a faulty client can do to it.
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include "client/routing/cluster.h"
#include "common/net/shm_protocol.h"
#include "common/transport/call.h"
#include "common/wire/methods.h"
#include "embank/v1/shard.pb.h"
#include "tests/support/lossy_proxy.h"

namespace embank::test {
namespace {

namespace shm = wire::shm;
using testing::Each;
using testing::ElementsAre;

int LinesWith(const std::string& file, const std::string& text) {
  std::ifstream in(file);
  int count = 0;
  for (std::string line; std::getline(in, line);) count += absl::StrContains(line, text) ? 1 : 0;
  return count;
}

int Buffers(pid_t pid) { return LinesWith(absl::StrCat("/proc/", pid, "/maps"), "memfd:embank"); }

auto Descriptors(pid_t pid) {
  return std::distance(std::filesystem::directory_iterator(absl::StrCat("/proc/", pid, "/fd")), {});
}

class SharedMemory : public testing::Test {
 protected:
  // A channel made by hand, whose calls wait.
  struct Channel {
    Descriptor socket;
    Pages buffer;
  };

  Channel Open() const {
    Descriptor socket = shm::Connect(name_);
    Pages buffer = shm::SendNewBuffer(socket);
    return {std::move(socket), std::move(buffer)};
  }

  // Nothing if the shard closed the channel.
  static std::optional<shm::Packet> Await(const Descriptor& socket) {
    char byte = 0;
    EXPECT_TRUE(
        Eventually([&] { return recv(socket.get(), &byte, 1, MSG_PEEK) >= 0 || errno != EAGAIN; }));
    return shm::Receive(socket);
  }

  // Writes a valid request for two bags into the buffer.
  shm::Packet Prepare(const Channel& channel, const char* method, uint64_t sequence) const {
    const auto pack = [](const auto& items) {
      return std::string(reinterpret_cast<const char*>(items.data()),
                         items.size() * sizeof(items[0]));
    };
    v1::WriteRequest request;
    request.set_generation(report_.layout->generation);
    v1::Part& part = *request.add_parts();
    part.set_table_id(table_.id());
    part.set_id_count(100);
    part.set_bag_count(2);
    part.set_step(1);
    request.set_ids(pack(Range(100)));
    request.set_offsets(pack(Ids{0, 50}));
    if (method == wire::kUpdate) {
      request.set_writer(1);
      request.set_sequence(sequence);
      request.set_values(pack(Floats(8, -1)));
    }
    shm::Packet packet;
    packet.SetText(method);
    packet.fragment_count = 1;
    packet.fragments[0] = {0, static_cast<uint32_t>(request.ByteSizeLong())};
    EXPECT_TRUE(request.SerializeToArray(channel.buffer.get(), shm::kBufferBytes));
    return packet;
  }

  TestCluster cluster_{1};
  Client remote_ = cluster_.Connect({.transport = Transport::kGrpc});
  Table table_ = Must(remote_.CreateTable(Counter("t", 100, 4)));
  ShardReport report_ = Must(internal::Probe(
      Must(internal::MakeEndpoints(cluster_.addresses(), PlainNetwork())), absl::Seconds(30))[0]);
  const std::string name_ = shm::SocketName(report_.instance, cluster_[0].port());
};

TEST_F(SharedMemory, IsTakenUnaskedAndGoesAwayWithTheClient) {
  EXPECT_THAT(remote_.transports(), ElementsAre("grpc"));
  const Client client = cluster_.Connect();
  EXPECT_THAT(AllRows(Must(client.OpenTable("t"))), Each(0));
  EXPECT_EQ(Buffers(cluster_[0].pid()), 1);
  client.Close();
  EXPECT_EQ(Buffers(getpid()), 0);
  EXPECT_TRUE(Eventually([&] { return Buffers(cluster_[0].pid()) == 0; }));
}

TEST(SharedMemoryFallback, AShardThatItsAddressDoesNotLeadToDirectlyIsCalledOverGrpc) {
  const TestCluster cluster(2);
  const LossyProxy proxy(std::stoi(cluster.addresses()[0].substr(strlen("127.0.0.1:"))));
  const Client client = Must(Client::Connect({proxy.address(), cluster.addresses()[1]}));
  EXPECT_THAT(client.transports(), ElementsAre("tcp", "shm"));
  const Table table = Must(client.CreateTable(Counter("t", 1000, 2)));
  ASSERT_OK(table.Update(Range(1000), Floats(2000, -1)));
  EXPECT_THAT(AllRows(table), Each(1));
}

TEST_F(SharedMemory, AClientKilledInMidCallLeavesNothingInTheShard) {
  const pid_t shard = cluster_[0].pid();
  const auto descriptors = Descriptors(shard);
  {
    const Channel channel = Open();
    const Descriptor outputs = shm::CreateFile(shm::kOutputBytes);
    ASSERT_TRUE(shm::Send(channel.socket, Prepare(channel, wire::kLookup, 0), outputs));
    ASSERT_TRUE(Await(channel.socket).has_value());
    ASSERT_EQ(Buffers(shard), 2);

    // A frozen shard cannot answer, so the client is sure to die with its call open.
    cluster_[0].Freeze();
    const shm::Packet update = Prepare(channel, wire::kUpdate, 1);
    const pid_t client = fork();
    if (client == 0) {
      if (shm::Send(channel.socket, update)) raise(SIGKILL);
      _exit(1);
    }
    int status = 0;
    ASSERT_EQ(waitpid(client, &status, 0), client);
    ASSERT_TRUE(WIFSIGNALED(status));
    pollfd answered{channel.socket.get(), POLLIN, 0};
    ASSERT_EQ(poll(&answered, 1, 0), 0);
  }
  cluster_[0].Thaw();
  EXPECT_TRUE(Eventually([&] { return Buffers(shard) == 0 && Descriptors(shard) <= descriptors; }));
  EXPECT_THAT(AllRows(table_), Each(1));  // The shard did run the dead client's call.
}

TEST_F(SharedMemory, ATrainerKilledAtAnyMomentLeavesNothingInTheShard) {
  const pid_t shard = cluster_[0].pid();
  const auto descriptors = Descriptors(shard);
  for (int delay_ms = 0; delay_ms < 30; delay_ms += 7) {
    Process trainer =
        Must(Process::Start({Program("embank"), "bench", "--cluster", cluster_[0].address(),
                             "--rows=50k", "--batch=30k", "--steps=200"},
                            {}));
    ASSERT_TRUE(Eventually([&] { return Buffers(shard) > 0 && Buffers(trainer.pid()) > 0; }));
    absl::SleepFor(absl::Milliseconds(200 + delay_ms));
    trainer.Signal(SIGKILL);
    EXPECT_TRUE(
        Eventually([&] { return Buffers(shard) == 0 && Descriptors(shard) <= descriptors; }));
  }
  EXPECT_THAT(AllRows(table_), Each(0));
}

TEST_F(SharedMemory, AKilledShardLeavesNothingInTheClientOrTheSystem) {
  const Table table = Must(cluster_.Connect({.timeout = absl::Seconds(1)}).OpenTable("t"));
  EXPECT_THAT(AllRows(table), Each(0));
  ASSERT_GT(LinesWith("/proc/net/unix", name_), 0);
  cluster_[0].Kill();
  EXPECT_ERROR(table.Update({0}, Floats(4)), kUnavailable, cluster_[0].address());
  EXPECT_EQ(Buffers(getpid()), 0);
  EXPECT_EQ(LinesWith("/proc/net/unix", name_), 0);
}

TEST_F(SharedMemory, AWriteThatIsRepeatedOverGrpcCountsOnce) {
  const Channel channel = Open();
  const shm::Packet packet = Prepare(channel, wire::kUpdate, 1);
  ASSERT_TRUE(shm::Send(channel.socket, packet));
  wire::Endpoint endpoint(cluster_[0].address(), PlainNetwork());
  wire::Call call{&endpoint, packet.Open(channel.buffer).value_or(wire::Message())};
  wire::CallAll(wire::kUpdate, {&call, 1}, {.timeout = absl::Seconds(30)});
  ASSERT_OK(call.reply);
  EXPECT_EQ(Await(channel.socket).value_or(shm::Packet{.code = 1}).code, 0);
  EXPECT_THAT(AllRows(table_), Each(1));
}

TEST_F(SharedMemory, AClientThatScribblesDuringItsCallsCannotCrashTheShard) {
  const Channel channel = Open();
  std::jthread scribbler([&](const std::stop_token& stop) {
    for (std::mt19937 random(1); !stop.stop_requested();) {
      volatile std::byte& byte = channel.buffer.get()[random() % 1200];
      const std::byte before = byte;
      byte = static_cast<std::byte>(random());
      for (size_t spins = random() % 300; spins > 0; --spins) random.discard(1);
      byte = before;
    }
  });
  int refused = 0;
  for (uint64_t sequence = 1; sequence <= 5000; ++sequence) {
    const char* method = sequence % 2 == 0 ? wire::kLookup : wire::kUpdate;
    ASSERT_TRUE(shm::Send(channel.socket, Prepare(channel, method, sequence)));
    pollfd readable{channel.socket.get(), POLLIN, 0};
    ASSERT_EQ(poll(&readable, 1, 30'000), 1);
    const std::optional<shm::Packet> answer = shm::Receive(channel.socket);
    if (!answer) FAIL() << "the shard closed the channel";
    refused += answer->code == 0 ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, 5000);
}

TEST_F(SharedMemory, PacketsThatPointOutsideTheBufferOrAtControlCallsAreRefused) {
  const Channel channel = Open();
  const auto answer_to = [&](const std::function<void(shm::Packet&)>& spoil) {
    shm::Packet packet = Prepare(channel, wire::kLookup, 0);
    spoil(packet);
    EXPECT_TRUE(shm::Send(channel.socket, packet));
    return static_cast<absl::StatusCode>(
        Await(channel.socket).value_or(shm::Packet{.code = 2}).code);
  };
  using enum absl::StatusCode;
  EXPECT_EQ(answer_to([](shm::Packet&) {}), kOk);
  EXPECT_EQ(answer_to([](auto& p) {
              p.fragments[0] = {shm::kBufferBytes - 1, 2};
            }),
            kInvalidArgument);
  EXPECT_EQ(answer_to([](auto& p) { p.fragments[0] = {8, UINT32_MAX}; }), kInvalidArgument);
  EXPECT_EQ(answer_to([](auto& p) { p.fragment_count = 16; }), kInvalidArgument);
  EXPECT_EQ(answer_to([](auto& p) { p.text.fill('x'); }), kUnimplemented);
  EXPECT_EQ(answer_to([](auto& p) { p.SetText(wire::kDropTable); }), kUnimplemented);
  // No room is left behind this request, so the client is told to use gRPC.
  EXPECT_EQ(answer_to([](auto& p) {
              p.fragments[p.fragment_count++] = {shm::kBufferBytes, 0};
            }),
            kUnavailable);
}

TEST_F(SharedMemory, APlaceOutsideTheOutputFileIsRefused) {
  const Channel channel = Open();
  const Descriptor outputs = shm::CreateFile(shm::kOutputBytes);
  for (const uint32_t beyond : {0, 1}) {
    v1::LookupRequest request;
    request.set_generation(report_.layout->generation);
    request.add_parts()->set_table_id(table_.id());
    request.mutable_parts(0)->set_id_count(1);
    request.set_ids(std::string(8, 0));
    const uint32_t place = shm::kOutputBytes / sizeof(float) - 4 + beyond;
    request.set_places(&place, sizeof(place));
    EXPECT_TRUE(request.SerializeToArray(channel.buffer.get(), shm::kBufferBytes));
    shm::Packet packet{.fragment_count = 1,
                       .fragments = {{{0, static_cast<uint32_t>(request.ByteSizeLong())}}}};
    packet.SetText(wire::kLookup);
    ASSERT_TRUE(shm::Send(channel.socket, packet, outputs));
    EXPECT_EQ(Await(channel.socket).value_or(shm::Packet{.code = 2}).code, beyond == 0 ? 0 : 3);
  }
}

class SharedOutput : public testing::Test {
 protected:
  static constexpr size_t kFloats = 40'000;

  SharedOutput() { EXPECT_OK(table_.Assign(Range(100), Floats(10'000, 1))); }

  absl::Status Lookup(const Table& table) { return table.Lookup(ids_, out_); }

  TestCluster cluster_{2};
  Client client_ = cluster_.Connect({.timeout = absl::Seconds(1)});
  Table table_ = Must(client_.CreateTable(Counter("t", 100, 100)));
  Ids ids_ = [] {
    Ids ids = Range(400);
    for (int64_t& id : ids) id %= 100;
    return ids;
  }();
  std::shared_ptr<float> memory_ = client_.AllocateOutput(kFloats);
  absl::Span<float> out_{memory_.get(), kFloats};
};

TEST_F(SharedOutput, IsWrittenByShardsOnThisHostAndFilledInForTheOthers) {
  const LossyProxy proxy(cluster_[0].port());
  const Client mixed = Must(Client::Connect({proxy.address(), cluster_[1].address()}));
  const Table table = Must(mixed.CreateTable({.name = "u", .rows = 100, .dim = 100}));
  const std::shared_ptr<float> memory = mixed.AllocateOutput(kFloats);
  Floats plain(100);
  ASSERT_OK(mixed.LookupMany(
      {{table, {7}, absl::MakeSpan(plain)}, {table, ids_, {memory.get(), kFloats}}}));
  EXPECT_EQ(Floats(memory.get(), memory.get() + kFloats), Rows(table, ids_));
  EXPECT_EQ(plain, Rows(table, {7}));
  EXPECT_EQ(Buffers(cluster_[1].pid()), 3);  // A channel for each client, and the output file.
}

TEST_F(SharedOutput, AShardThatAnswersTooLateCannotChangeIt) {
  ASSERT_OK(Lookup(table_));
  cluster_[0].Freeze();
  EXPECT_ERROR(Lookup(table_), kDeadlineExceeded, cluster_[0].address());
  std::fill(out_.begin(), out_.end(), 5);
  cluster_[0].Thaw();
  ASSERT_TRUE(Eventually([&] { return Buffers(cluster_[0].pid()) == 0; }));
  EXPECT_THAT(out_, Each(5));
  ASSERT_OK(Lookup(table_));
  EXPECT_THAT(out_, Each(1));
}

TEST_F(SharedOutput, AfterAForkEachSideHasItsOwn) {
  ASSERT_OK(Lookup(table_));
  const pid_t child = fork();
  if (child == 0) {
    out_[0] = 7;
    raise(SIGSTOP);
    _exit(std::count(out_.begin(), out_.end(), 1) == kFloats - 1 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, WUNTRACED);
  EXPECT_THAT(out_, Each(1));
  ASSERT_OK(table_.Assign(Range(100), Floats(10'000, 2)));
  ASSERT_OK(Lookup(table_));
  EXPECT_THAT(out_, Each(2));
  memory_.reset();
  memory_ = client_.AllocateOutput(kFloats);
  ASSERT_OK(table_.Lookup(ids_, {memory_.get(), kFloats}));
  kill(child, SIGCONT);
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(SharedMemory, ABufferThatCouldShrinkIsRefused) {
  const Descriptor socket = shm::Connect(name_);
  const Descriptor file(memfd_create("unsealed", MFD_CLOEXEC));
  ASSERT_EQ(ftruncate(file.get(), shm::kBufferBytes), 0);
  ASSERT_TRUE(shm::Send(socket, shm::Packet(), file));
  EXPECT_FALSE(Await(socket).has_value());
}

}  // namespace
}  // namespace embank::test
