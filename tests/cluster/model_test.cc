// The same bits, whatever the cluster is like.
#include "common/rows/simd.h"
#include "tests/support/random_run.h"

namespace embank::test {
namespace {

Floats History(int shards, const Words& flags, bool pool_on_shards,
               Transport transport = Transport::kAuto) {
  return RunModel(TestCluster(shards, flags),
                  {.pool_on_shards = pool_on_shards, .transport = transport});
}

TEST(Model, MatchesWithTheSameBitsOnAnyNumberOfShards) {
  const Floats one = History(1, {}, false);
  for (const int shards : {2, 3, 5}) {
    EXPECT_TRUE(SameBits(History(shards, {}, false), one)) << shards << " shards";
  }
}

TEST(Model, MatchesWithTheSameBitsOnEveryTransportAndEverySimdTarget) {
  const std::array best = {History(2, {}, false), History(2, {}, true)};
  for (const bool pool_on_shards : {false, true})
    EXPECT_TRUE(SameBits(History(2, {}, pool_on_shards, Transport::kGrpc), best[pool_on_shards]));
  EXPECT_TRUE(SameBits(History(2, {}, true, Transport::kTcp), best[1]));

  const Words targets = SimdTargets();
  ASSERT_EQ(ActiveSimdTarget(), targets.front());
  for (const std::string& target : Words(targets.begin() + 1, targets.end())) {
    ASSERT_OK(UseSimdTarget(target));
    ASSERT_EQ(ActiveSimdTarget(), target);
    for (const bool pool_on_shards : {false, true}) {
      EXPECT_TRUE(SameBits(History(2, {"--simd", target}, pool_on_shards), best[pool_on_shards]))
          << target;
    }
  }
  ASSERT_OK(UseSimdTarget(targets.front()));
}

TEST(Model, MatchesWithTheSameBitsOnAnyNumberOfPartitions) {
  EXPECT_TRUE(SameBits(History(3, {"--partitions", "4"}, false),
                       History(2, {"--partitions", "16384"}, false)));
}

TEST(Model, ABoundedTableRemovesTheSameRowsOnAnyNumberOfShards) {
  const Words flags = {"--partitions", "4"};
  EXPECT_TRUE(SameBits(RunBoundedModel(TestCluster(1, flags), 4),
                       RunBoundedModel(TestCluster(3, flags), 4)));
}

}  // namespace
}  // namespace embank::test
