// Shards with a --data-dir. tests/chaos/ restarts them at random moments too.
#include <sys/resource.h>

#include <csignal>
#include <future>
#include <sstream>

#include <absl/time/clock.h>

#include "client/routing/cluster.h"
#include "client/routing/join.h"
#include "common/transport/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"
#include "tests/support/lossy_proxy.h"
#include "tests/support/scratch_directory.h"

namespace embank::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

std::string Contents(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

// Adds 1 to some rows of "dense" and "growing" again and again.
class Trainer {
 public:
  explicit Trainer(const Client& client)
      : thread_([this, client](const std::stop_token& stop) {
          const Table dense = Must(client.OpenTable("dense"));
          const Table growing = Must(client.OpenTable("growing"));
          const Ids ids = Range(100);
          const Floats gradients(ids.size() * dense.dim(), -1);
          for (; !stop.stop_requested(); ++steps_)
            ASSERT_OK(client.UpdateMany({{dense, ids, gradients}, {growing, ids, gradients}}));
        }) {}

  void AwaitSteps() {
    EXPECT_TRUE(Eventually([this, before = steps_.load()] { return steps_ > before + 2; }));
  }

  int Finish() {
    thread_ = {};
    return steps_;
  }

 private:
  std::atomic<int> steps_ = 0;
  std::jthread thread_;
};

class Restart : public testing::Test {
 protected:
  fs::path Directory(int shard) const { return scratch_.path() / std::to_string(shard); }

  TestShard& Add() {
    const fs::path directory = Directory(static_cast<int>(cluster_.addresses().size()));
    return cluster_.Add({"--data-dir", directory, "--partitions", "8"}, {Program("embank")});
  }

  Client Form(int shards, int64_t rows = 100, int64_t dim = 1) {
    for (int i = 0; i < shards; ++i) Add();
    Client client = cluster_.Connect();
    Must(client.CreateTable(Counter("dense", rows, dim)));
    Must(client.CreateTable(Counter("growing", kAnyKey, dim)));
    return client;
  }

  static void ExpectSteps(const Client& client, int steps) {
    for (const char* name : {"dense", "growing"})
      EXPECT_THAT(Rows(Must(client.OpenTable(name)), Range(100)), Each(steps)) << name;
  }

  // What `embank serve` says when it refuses to start.
  static std::string Refusal(const fs::path& directory, Words flags = {"--listen", "127.0.0.1:0"}) {
    flags.insert(flags.begin(), {"serve", "--data-dir", directory});
    const CommandResult result = RunEmbank(flags);
    EXPECT_EQ(result.status, 1);
    EXPECT_EQ(result.out, "");
    return result.err;
  }

  ScratchDirectory scratch_;
  TestCluster cluster_{0};
};

TEST_F(Restart, OfEveryShardInTurnUnderLoadLosesNothing) {
  const Client client = Form(3);
  Trainer near(client);
  Trainer far(cluster_.Connect({.transport = Transport::kGrpc}));
  near.AwaitSteps();
  for (int i = 0; i < 3; ++i) {
    cluster_[i].Stop();
    cluster_[i].Start();
    near.AwaitSteps();
    far.AwaitSteps();
  }
  ExpectSteps(cluster_.Connect(), near.Finish() + far.Finish());
  EXPECT_OK(client.CreateTable(Counter("new", 10, 1)));
}

TEST_F(Restart, ThenAKillGivesDataLossAndNeverTheOlderRows) {
  const Client client = Form(2);
  const Table table = Must(client.OpenTable("dense"));
  cluster_[1].Stop();
  cluster_[1].Start();
  EXPECT_FALSE(fs::exists(Directory(1) / "rows"));
  ASSERT_OK(table.Update(Range(100), Floats(100, -1)));
  cluster_[1].Kill();
  cluster_[1].Start();
  Floats rows(100);
  EXPECT_ERROR(table.Lookup(Range(100), absl::MakeSpan(rows)), kDataLoss, cluster_[1].address());
  cluster_[1].Stop();  // It goes on remembering.
  cluster_[1].Start();
  const absl::StatusOr<Client> alone = Client::Connect({cluster_[1].address()});
  EXPECT_ERROR(alone.ok() ? alone->OpenTable("dense").status() : alone.status(), kDataLoss,
               cluster_[1].address());
}

TEST_F(Restart, ThenKillingAllGivesANewClientDataLossUntilARestore) {
  const Client client = Form(2);
  ASSERT_OK(Must(client.OpenTable("dense")).Update(Range(100), Floats(100, -1)));
  ASSERT_OK(client.Save(scratch_.path() / "checkpoint"));
  for (int i = 0; i < 2; ++i) {
    cluster_[i].Stop();
    fs::remove(Directory(i) / "cluster");  // As if the disk had been full when it joined.
    cluster_[i].Start();
    cluster_[i].Kill();
  }
  for (int i = 0; i < 2; ++i) cluster_[i].Start();
  const Client newcomer = cluster_.Connect();
  EXPECT_ERROR(newcomer.CreateTable(Counter("dense", 100, 1), {.exist_ok = true}), kDataLoss,
               "lost its rows");
  ASSERT_OK(newcomer.Restore(scratch_.path() / "checkpoint"));
  cluster_[0].Stop();
  cluster_[0].Start();
  EXPECT_THAT(AllRows(Must(newcomer.OpenTable("dense"))), Each(1));
}

TEST_F(Restart, OfARemovedShardFindsItBlank) {
  const Client client = Form(2);
  ASSERT_OK(client.RemoveShards({cluster_[1].address()}));
  cluster_[1].Stop();
  EXPECT_TRUE(fs::is_empty(Directory(1)));
}

TEST_F(Restart, OfEitherEndOrBothInMidMoveOnlyDelaysTheMove) {
  const Client client = Form(1, 8192, 512);  // Partitions take more than one shipment.
  const Table dense = Must(client.OpenTable("dense"));
  ASSERT_OK(dense.Update({8191}, Floats(512, -7)));
  LossyProxy proxy(Add().port());
  Trainer trainer(cluster_.Connect());
  trainer.AwaitSteps();

  // The progress callback cannot tell when a partition is under way, but the proxy can.
  std::future<absl::StatusOr<int64_t>> moved =
      std::async(std::launch::async, [&] { return client.AddShards({proxy.address()}); });
  for (const std::vector<int>& victims : {std::vector{1}, {0}, {0, 1}}) {
    const int64_t enough = proxy.request_bytes() + (1 << 20);
    while (proxy.request_bytes() < enough &&
           moved.wait_for(std::chrono::microseconds(100)) == std::future_status::timeout) {
    }
    proxy.DelayRequests(absl::Milliseconds(100));
    for (const int victim : victims) cluster_[victim].Stop();
    for (const int victim : victims) cluster_[victim].Start();
  }
  ASSERT_OK(moved.get());
  EXPECT_EQ(client.addresses().size(), 2);
  ExpectSteps(client, trainer.Finish());
  EXPECT_THAT(Rows(dense, {8191}), Each(7));
}

TEST_F(Restart, IsNotHeldUpByATrainerThatHasStoppedReading) {
  Form(1, 4000, 1000);
  LossyProxy proxy(cluster_[0].port());
  const Table table = Must(Must(Client::Connect({proxy.address()})).OpenTable("dense"));
  const Ids ids = Range(4000);
  Floats rows(4'000'000);
  // These widen HTTP/2's window until the socket is what blocks.
  for (int i = 0; i < 10; ++i) ASSERT_OK(table.Lookup(ids, absl::MakeSpan(rows)));
  proxy.Lose(1, LossyProxy::Loss::kSilence);
  {
    const InterruptScope scope([&] { return proxy.lost_replies() > 0; });
    ASSERT_FALSE(table.Lookup(ids, absl::MakeSpan(rows)).ok());
  }
  const absl::Time start = absl::Now();
  cluster_[0].Stop();
  EXPECT_LT(absl::Now() - start, absl::Seconds(8));  // gRPC's own shutdown would take 10.
  EXPECT_TRUE(fs::exists(Directory(0) / "rows"));
}

TEST_F(Restart, ThatCannotSaveServesOnAndTriesAgain) {
  const Client client = Form(1, 100'000);
  Trainer trainer(client);
  trainer.AwaitSteps();
  const auto limit_files = [&](rlim_t bytes) {
    const rlimit limit{bytes, RLIM_INFINITY};
    ASSERT_EQ(prlimit(cluster_[0].pid(), RLIMIT_FSIZE, &limit, nullptr), 0);
  };
  limit_files(100'000);
  const fs::file_time_type untouched = fs::file_time_type::clock::now() - std::chrono::hours(1);
  fs::last_write_time(Directory(0), untouched);
  kill(cluster_[0].pid(), SIGTERM);
  ASSERT_TRUE(Eventually(
      [&] { return fs::last_write_time(Directory(0)) > untouched + std::chrono::minutes(1); }));
  trainer.AwaitSteps();
  limit_files(RLIM_INFINITY);
  cluster_[0].Stop();
  cluster_[0].Start();
  ExpectSteps(client, trainer.Finish());
}

TEST_F(Restart, ThatFailsLeavesTheSavedRowsForTheNext) {
  const Client client = Form(1, 100'000);
  ASSERT_OK(Must(client.OpenTable("dense")).Update({5}, {-1}));
  cluster_[0].Stop();
  const std::string whole = Contents(Directory(0) / "rows");
  const auto changed = [&](size_t at) {
    return std::string(whole).replace(at, 1, 1, static_cast<char>(whole[at] ^ 2));
  };
  const std::vector<std::pair<std::string, std::string>> spoiled = {
      {changed(0), "no embank shard wrote it"},
      {changed(13), "format version 514"},
      {changed(23), "damaged after byte 16"},  // A length.
      {changed(whole.size() / 2), "damaged"},
      {whole.substr(0, whole.size() / 2), "cut short"},
      {whole.substr(0, whole.size() - 24), "cut short"},  // Between two frames.
      {"", "cut short"}};
  for (const auto& [contents, cause] : spoiled) {
    const std::string path = scratch_.Write("0/rows", contents);
    EXPECT_THAT(Refusal(Directory(0)), AllOf(HasSubstr(path), HasSubstr(cause)));
    EXPECT_TRUE(Contents(path) == contents);
  }
  scratch_.Write("0/rows", whole);
  EXPECT_THAT(Refusal(Directory(0), {"--listen", "127.0.0.1:0", "--memory-limit", "100kB"}),
              HasSubstr("as much memory as it had"));
  const TestShard other;
  EXPECT_THAT(Refusal(Directory(0), {"--listen", other.address()}), HasSubstr(other.address()));
  cluster_[0].Start();
  EXPECT_THAT(Rows(Must(client.OpenTable("dense")), {4, 5}), ElementsAre(0, 1));
}

TEST_F(Restart, RefusesADirectoryThatIsSharedOrCannotBeWritten) {
  Add();
  EXPECT_THAT(Refusal(Directory(0)), HasSubstr("another shard is using"));
  EXPECT_THAT(Refusal(scratch_.Write("file", "") + "/data"), HasSubstr("Not a directory"));
  // Not even root can write here.
  EXPECT_THAT(Refusal("/proc/self/fdinfo"), HasSubstr("cannot write"));
  scratch_.Write("1/cluster", "something else, of some length");
  EXPECT_THAT(Refusal(Directory(1)), HasSubstr("no embank shard wrote it"));
}

// Sends a gradient of 3 for row 1 as the first write of writer 7.
absl::Status SendFirstWrite(const std::string& address, const Table& table) {
  v1::WriteRequest request;
  request.set_generation(
      Must(internal::JoinCluster({address}, PlainNetwork(), absl::Seconds(30))).layout.generation);
  request.set_writer(7);
  request.set_sequence(1);
  v1::Part& part = *request.add_parts();
  part.set_table_id(table.id());
  part.set_id_count(1);
  part.set_step(1);
  const int64_t id = 1;
  const float gradient = 3;
  request.set_ids(&id, sizeof(id));
  request.set_values(&gradient, sizeof(gradient));
  wire::Endpoint endpoint(address, PlainNetwork());
  wire::Call call{&endpoint, wire::Encode(request)};
  wire::CallAll(wire::kUpdate, {&call, 1}, {.timeout = absl::Seconds(30)});
  return call.reply.status();
}

// "dense" has Adagrad at a rate of 5, and has had that write. "growing" is in bfloat16.
TEST_F(Restart, LoadsADirectoryOfFormatVersion1) {
  fs::copy(fs::path(EMBANK_GOLDEN).replace_filename("data-directory-1"), Directory(0));
  const TestShard shard({"--data-dir", Directory(0)});
  const Client client = Must(Client::Connect({shard.address()}));
  const Table dense = Must(client.OpenTable("dense"));
  EXPECT_EQ(dense.step(), 1);
  ASSERT_OK(SendFirstWrite(shard.address(), dense));
  EXPECT_THAT(AllRows(dense), ElementsAre(0, -5, 0, 0, 0));
  ASSERT_OK(dense.Update({1}, {4}));  // A step of 5 × 4 / √(3² + 4²).
  EXPECT_THAT(Rows(dense, {1}), ElementsAre(-9));

  const Table growing = Must(client.OpenTable("growing"));
  const Ids ids = {-1, int64_t{1} << 40};
  EXPECT_EQ(growing.stored_rows(), 2);
  EXPECT_THAT(Rows(growing, ids), ElementsAre(-1, -2, -3, -4));
  EXPECT_EQ(Must(growing.Evict(1)), 1);  // The second was written a step later.
  EXPECT_THAT(Rows(growing, ids), ElementsAre(0, 0, -3, -4));
}

}  // namespace
}  // namespace embank::test
