// How blank shards become a cluster.
#include <cstdlib>
#include <future>
#include <thread>

#include <embank/cluster_status.h>

#include "tests/support/lossy_proxy.h"

namespace embank::test {
namespace {

using testing::ElementsAre;

std::future<absl::StatusOr<Client>> ConnectLater(const Words& addresses) {
  return std::async(std::launch::async, [=] { return Client::Connect(addresses); });
}

TEST(Formation, AClientStartedBeforeItsShardsWaitsForAllOfThem) {
  TestCluster cluster(2);
  cluster[0].Kill();
  cluster[1].Kill();
  auto client = ConnectLater(cluster.addresses());
  for (size_t i = 0; i < 2; ++i) {
    EXPECT_EQ(client.wait_for(std::chrono::milliseconds(400)), std::future_status::timeout);
    cluster[i].Start();
  }
  EXPECT_EQ(Must(client.get()).addresses(), cluster.addresses());
}

TEST(Formation, AShardThatNeverComesIsNamedAndTheOthersStayBlank) {
  const TestShard shard;
  const ReservedPort absent;
  EXPECT_ERROR(Client::Connect({shard.address(), absent.address()}, {.timeout = absl::Seconds(1)}),
               kUnavailable, absent.address(), "Connection refused");
  EXPECT_EQ(Must(GetClusterStatus({shard.address()})).shards[0].state, ShardState::kBlank);
}

TEST(Formation, ClientsRacingWithShuffledListsFormOneCluster) {
  const TestCluster cluster(4);
  Words addresses = cluster.addresses();
  std::vector<std::future<absl::StatusOr<Client>>> racers;
  for (int i = 0; i < 8; ++i) {
    std::rotate(addresses.begin(), addresses.begin() + 1, addresses.end());
    racers.push_back(ConnectLater(addresses));
  }
  for (auto& racer : racers) {
    const Table table =
        Must(Must(racer.get()).CreateTable(Counter("t", 99, 1), {.exist_ok = true}));
    ASSERT_OK(table.Update(Range(99), Floats(99, -1)));
  }
  EXPECT_THAT(AllRows(Must(cluster.Connect().OpenTable("t"))), testing::Each(8));
}

TEST(Formation, ShardsOfTwoClustersAreRefused) {
  const TestCluster cluster(2);
  for (const std::string& address : cluster.addresses()) ASSERT_OK(Client::Connect({address}));
  EXPECT_ERROR(Client::Connect(cluster.addresses()), kFailedPrecondition, "different clusters");
}

TEST(Formation, ABlankShardListedLaterDoesNotJoin) {
  TestCluster cluster(2);
  ASSERT_OK(Client::Connect({cluster[0].address()}));
  EXPECT_THAT(cluster.Connect().addresses(), ElementsAre(cluster[0].address()));
}

TEST(Formation, AShardListedUnderTwoNamesIsRefused) {
  const TestShard shard;
  EXPECT_ERROR(Client::Connect({shard.address(), "localhost:" + std::to_string(shard.port())}),
               kInvalidArgument, "the same shard");
}

TEST(Formation, ShardsMustAgreeOnPartitions) {
  const TestShard eight({"--partitions", "8"});
  const TestShard one({"--partitions", "1"});
  const TestShard any;
  EXPECT_ERROR(Client::Connect({eight.address(), one.address()}), kFailedPrecondition,
               "must agree");
  EXPECT_ERROR(Client::Connect({any.address(), one.address()}), kInvalidArgument,
               "2 shards cannot share 1 partition");
  ASSERT_OK(Client::Connect({any.address(), eight.address()}));
  EXPECT_EQ(Must(GetClusterStatus({any.address()})).shards[1].partitions, 4);
}

TEST(Formation, OthersReachAShardAtItsAdvertisedAddress) {
  const TestShard first;
  const ReservedPort port;
  const LossyProxy proxy(port.port());
  const Process second = Must(Process::Start({Program("embank"), "serve", "--quiet", "--listen",
                                              port.address(), "--advertise", proxy.address()},
                                             {.pipe_stdout = true}));
  ASSERT_OK(Client::Connect({first.address(), port.address()}));
  const Client client = Must(Client::Connect({first.address()}));
  EXPECT_THAT(client.addresses(), ElementsAre(first.address(), proxy.address()));
  EXPECT_THAT(AllRows(Must(client.CreateTable(Counter("t", 1000, 100)))), testing::Each(0));
  EXPECT_GT(proxy.reply_bytes(), 150'000);
}

TEST(Connect, BadAddressesAndTimeoutsFailAtOnce) {
  EXPECT_ERROR(Client::Connect({}), kInvalidArgument, "no shard addresses");
  EXPECT_ERROR(Client::Connect({"localhost"}), kInvalidArgument, "\"localhost\" has no port");
  EXPECT_ERROR(Client::Connect({"localhost:0"}), kInvalidArgument, "port 0");
  EXPECT_ERROR(Client::Connect({"localhost:1"}, {.timeout = {}}), kInvalidArgument, "timeout");
  unsetenv("EMBANK_CLUSTER");
  EXPECT_ERROR(Client::ConnectFromEnvironment(), kInvalidArgument, "EMBANK_CLUSTER");
}

TEST(Connect, AnInfiniteTimeoutWorks) {
  const TestCluster cluster(2);
  EXPECT_OK(cluster.Connect({.timeout = absl::InfiniteDuration()}).CreateTable(Counter("t", 9, 1)));
}

TEST(Connect, ProxyVariablesChangeNothing) {
  const ReservedPort nowhere;
  const Words variables = {"http_proxy", "https_proxy", "grpc_proxy"};
  for (const std::string& name : variables) {
    setenv(name.c_str(), ("http://" + nowhere.address()).c_str(), 1);
  }
  unsetenv("no_proxy");
  const TestCluster cluster(2);  // The shards, which call each other, inherit them.
  EXPECT_THAT(AllRows(Must(cluster.Connect().CreateTable(Counter("t", 9, 1)))), testing::Each(0));
  for (const std::string& name : variables) unsetenv(name.c_str());
}

}  // namespace
}  // namespace embank::test
