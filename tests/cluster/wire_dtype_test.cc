// bfloat16 on the wire.
#include <cfloat>
#include <cmath>

#include "tests/support/lossy_proxy.h"

namespace embank::test {
namespace {

using testing::ElementsAre;

constexpr float kUlp = 0x1p-7F;  // Of a bfloat16 from 1 to 2.

TEST(WireDType, HalvesTheBytes) {
  ProxiedCluster cluster(1);
  const LossyProxy& proxy = cluster.proxies.front();
  ASSERT_OK(cluster.Connect().CreateTable(Counter("t", 1000, 256)));
  for (const auto& [dtype, bytes] :
       {std::pair(DType::kFloat32, 1'024'000), {DType::kBFloat16, 512'000}}) {
    const Table table = Must(cluster.Connect({.wire_dtype = dtype}).OpenTable("t"));
    const int64_t sent = proxy.request_bytes();
    const int64_t received = proxy.reply_bytes();
    ASSERT_OK(table.Update(Range(1000), AllRows(table)));
    EXPECT_NEAR(proxy.request_bytes() - sent, bytes + 2 * 8000, 2000);  // The IDs go twice.
    EXPECT_NEAR(proxy.reply_bytes() - received, bytes, 2000);
  }
}

TEST(WireDType, RoundsRowsAndSummedGradientsToTheNearestButNotAssignments) {
  const TestCluster cluster(2);
  const Table exact = Must(cluster.Connect().CreateTable(Counter("t", 5, 1)));
  for (const Transport transport : kEveryTransport) {
    const Table table = Must(
        cluster.Connect({.transport = transport, .wire_dtype = DType::kBFloat16}).OpenTable("t"));
    const Floats values = {1 + 0.5F * kUlp, 1 + 1.5F * kUlp, -1 - 0.6F * kUlp, FLT_MAX, 0};
    ASSERT_OK(table.Assign(Range(5), values));
    EXPECT_EQ(AllRows(exact), values);
    EXPECT_THAT(AllRows(table), ElementsAre(1, 1 + 2 * kUlp, -1 - kUlp, 0x1.fep127F, 0));

    ASSERT_OK(table.Update({4, 4}, {1 + 0.4F * kUlp, 0.4F * kUlp}));
    EXPECT_THAT(Rows(exact, {4}), ElementsAre(-1 - kUlp));
    EXPECT_ERROR(table.Update({4}, {NAN}), kInvalidArgument, "NaN");
  }
}

TEST(WireDType, BagsHaveTheSameBitsOnAnyNumberOfShardsUnlessPooledThere) {
  std::vector<Floats> results;
  for (const int shards : {1, 3}) {
    const TestCluster cluster(shards);
    const Client client =
        cluster.Connect({.pool_on_shards = false, .wire_dtype = DType::kBFloat16});
    const Table table =
        Must(client.CreateTable({.name = "t", .rows = 50, .dim = 20, .optimizer = SGD{1}}));
    const Ids ids = Range(50);
    const Ids offsets = {0, 7};
    Floats pooled(40);
    for (int step = 0; step < 3; ++step) {
      ASSERT_OK(table.LookupBags(ids, {offsets, BagMode::kMean}, absl::MakeSpan(pooled)));
      ASSERT_OK(table.UpdateBags(ids, {offsets, BagMode::kMean}, pooled));
    }
    results.push_back(AllRows(Must(cluster.Connect().OpenTable("t"))));
  }
  EXPECT_EQ(results[0], results[1]);
}

}  // namespace
}  // namespace embank::test
