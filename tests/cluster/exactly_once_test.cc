// Lost replies, and many writers at once.
#include <algorithm>
#include <thread>

#include "tests/support/lossy_proxy.h"

namespace embank::test {
namespace {

using testing::Each;

class LostReplies : public testing::TestWithParam<Transport> {
 protected:
  static Client Connect(const ProxiedCluster& cluster, absl::Duration timeout = absl::Seconds(30)) {
    return cluster.Connect({.timeout = timeout, .transport = GetParam()});
  }
};

INSTANTIATE_TEST_SUITE_P(Over, LostReplies, testing::Values(Transport::kTcp, Transport::kGrpc),
                         [](const auto& info) { return NameOf(info.param); });

TEST_P(LostReplies, ResetConnectionsLeaveEveryUpdateAppliedOnce) {
  ProxiedCluster cluster(3);
  const Table table = Must(Connect(cluster).CreateTable(Counter("t", 500, 4)));
  cluster.Lose(3, LossyProxy::Loss::kReset);
  for (int i = 0; i < 60; ++i) ASSERT_OK(table.Update(Range(500), Floats(2000, -1)));
  EXPECT_GE(cluster.lost_replies(), 60);
  EXPECT_THAT(AllRows(table), Each(60));
}

TEST_P(LostReplies, SilenceLeavesEveryUpdateAppliedOnce) {
  ProxiedCluster cluster(2);
  const Table table = Must(Connect(cluster, absl::Seconds(3)).CreateTable(Counter("t", 500, 4)));
  cluster.Lose(3, LossyProxy::Loss::kSilence);
  for (int i = 0; i < 8; ++i) ASSERT_OK(table.Update(Range(500), Floats(2000, -1)));
  EXPECT_GE(cluster.lost_replies(), 6);
  EXPECT_THAT(AllRows(table), Each(8));
}

TEST_P(LostReplies, EveryPieceOfALargeUpdateIsAppliedOnce) {
  ProxiedCluster cluster(2);
  const Client client = Connect(cluster);
  const Table table = Must(client.CreateTable(Counter("t", 800'000, 1)));
  cluster.Lose(2, LossyProxy::Loss::kReset);
  ASSERT_OK(table.Update(Range(800'000), Floats(800'000, -1)));
  EXPECT_GE(cluster.lost_replies(), 6);
  cluster.Lose(0, LossyProxy::Loss::kReset);
  EXPECT_EQ(AllRows(table), Floats(800'000, 1));
}

TEST_P(LostReplies, CreatingReplacingAndDroppingStillSucceed) {
  ProxiedCluster cluster(3);
  const Client client = Connect(cluster);
  cluster.Lose(2, LossyProxy::Loss::kReset);
  for (int i = 0; i < 4; ++i) {
    ASSERT_OK(client.CreateTable(Counter("t", 500, 1)));
    const Table table = Must(client.CreateTable(Counter("t", 500, 2), {.replace = true}));
    EXPECT_THAT(AllRows(table), Each(0));
    ASSERT_OK(client.DropTable("t"));
  }
  EXPECT_GE(cluster.lost_replies(), 12);
  cluster.Lose(0, LossyProxy::Loss::kReset);
  EXPECT_THAT(cluster.shards.MemoryUsed(), Each(0));
}

TEST_P(LostReplies, AWriteThatIsNeverAcknowledgedSaysItMayHaveBeenApplied) {
  ProxiedCluster cluster(1);
  const Table table = Must(Connect(cluster, absl::Seconds(1)).CreateTable(Counter("t", 5, 1)));
  cluster.Lose(1, LossyProxy::Loss::kReset);
  const absl::Status status = table.Update(Range(5), Floats(5, -1));
  EXPECT_ERROR(status, kUnavailable, "may have reached some shards");
  EXPECT_TRUE(MaybeApplied(status));
  EXPECT_GE(cluster.lost_replies(), 3);
  cluster.Lose(0, LossyProxy::Loss::kReset);
  EXPECT_THAT(AllRows(table), Each(1));
}

TEST(Threads, AddingToTheSameRowsLosesNothingAndTearsNoRow) {
  constexpr int kThreads = 8;
  constexpr int kUpdates = 60;
  constexpr int64_t kRows = 24;
  constexpr int64_t kDim = 4096;
  const TestCluster cluster(2);
  const Table shared = Must(cluster.Connect().CreateTable(Counter("t", kRows, kDim)));
  const auto train = [&](const Table& table) {
    for (int i = 1; i <= kUpdates; ++i) {
      ASSERT_OK(table.Update(Range(kRows), Floats(kRows * kDim, -1)));
      const Floats rows = AllRows(table);
      for (auto row = rows.begin(); row != rows.end(); row += kDim) {
        ASSERT_EQ(std::count(row, row + kDim, *row), kDim) << "a torn row";
        ASSERT_GE(*row, i) << "an acknowledged update is missing";
      }
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    // Half of them share a client, and half have their own.
    threads.emplace_back(
        train, i % 2 == 0
                   ? shared
                   : Must(cluster.Connect({.transport = kEveryTransport[i % 3]}).OpenTable("t")));
  }
  threads.clear();
  EXPECT_EQ(AllRows(shared), Floats(kRows * kDim, kThreads * kUpdates));
}

}  // namespace
}  // namespace embank::test
