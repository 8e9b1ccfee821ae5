// Finding the TCP transport, and doing without it.
#include "tests/support/lossy_proxy.h"

namespace embank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

void ExpectToTrain(const Client& client) {
  const Table table = Must(client.CreateTable(Counter("t", 5000, 64), {.replace = true}));
  for (int i = 0; i < 3; ++i) ASSERT_OK(table.Update(Range(5000), Floats(size_t{5000} * 64, -1)));
  EXPECT_THAT(AllRows(table), Each(3));
}

TEST(Tcp, IsWhatAutoTakesToAShardElsewhere) {
  const ProxiedCluster cluster(2);
  const Client client = cluster.Connect();
  ExpectToTrain(client);
  EXPECT_THAT(client.transports(), Each("tcp"));
}

TEST(Tcp, ReachesAShardByName) {
  const TestShard shard;
  ExpectToTrain(Must(Client::Connect({"localhost:" + std::to_string(shard.port())},
                                     {.transport = Transport::kTcp})));
}

TEST(Tcp, AutoFallsBackOnGrpcBehindAnHttp2ProxyAndSoDoTheShards) {
  for (const auto loss : {LossyProxy::Loss::kReset, LossyProxy::Loss::kSilence}) {
    ProxiedCluster cluster(2);
    cluster.proxies.front().CarryOnlyHttp2(loss);
    const Client client = cluster.Connect({.timeout = absl::Seconds(8)});
    ExpectToTrain(client);
    EXPECT_THAT(client.transports(), ElementsAre("grpc", "tcp"));
    ASSERT_OK(client.RemoveShards({cluster.proxies.back().address()}));
    EXPECT_THAT(AllRows(Must(client.OpenTable("t"))), Each(3));
  }
}

TEST(Tcp, AskedForByNameItDoesNotFallBackAndSaysWhatToDo) {
  ProxiedCluster cluster(1);
  cluster.proxies.front().CarryOnlyHttp2(LossyProxy::Loss::kReset);
  EXPECT_ERROR(Client::Connect({cluster.proxies.front().address()},
                               {.timeout = absl::Seconds(0.5), .transport = Transport::kTcp}),
               kUnavailable, "use the transport \"auto\"");
}

}  // namespace
}  // namespace embank::test
