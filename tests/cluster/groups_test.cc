// Synchronous groups.
#include <cmath>
#include <random>
#include <thread>

#include <embank/group.h>

#include "tests/support/lossy_proxy.h"
#include "tests/support/scratch_directory.h"

namespace embank::test {
namespace {

struct Rank {
  Client client;
  Table table;
  Group group;
};

struct Part {
  Ids ids = {};
  Floats gradients = {};
  std::optional<double> lr = {};
};

std::vector<Rank> MakeRanks(const std::function<Client()>& connect, const TableSpec& spec,
                            int count, Reduce reduce = Reduce::kMean) {
  std::vector<Rank> ranks;
  for (int rank = 0; rank < count; ++rank) {
    const Client client = connect();
    ranks.push_back({client, Must(client.CreateTable(spec, {.exist_ok = true})),
                     Must(client.JoinGroup("job", {rank, count, reduce}))});
  }
  return ranks;
}

// The first ranks each send a part.
std::vector<absl::Status> Step(const std::vector<Rank>& ranks, const std::vector<Part>& parts) {
  std::vector<absl::Status> results(parts.size());
  std::vector<std::jthread> threads;
  for (size_t i = 0; i < parts.size(); ++i) {
    threads.emplace_back([&, i] {
      results[i] =
          ranks[i].group.Update(ranks[i].table, parts[i].ids, parts[i].gradients, {parts[i].lr});
    });
  }
  threads.clear();
  return results;
}

auto AllOk() { return testing::Each(absl::OkStatus()); }

TEST(Group, TakesOneStepOnTheMeanInRankOrderThroughLostReplies) {
  ProxiedCluster cluster(3);
  const TableSpec spec{
      .name = "t", .rows = 40, .dim = 3, .optimizer = SparseAdam{.lr = 0.1}, .seed = 1};
  const std::vector<Rank> ranks =
      MakeRanks([&] { return cluster.Connect({.transport = Transport::kGrpc}); }, spec, 4);
  TestCluster other(1);
  const Table alone = Must(other.Connect().CreateTable(spec));
  cluster.Lose(7, LossyProxy::Loss::kReset);
  std::mt19937 random(3);
  for (int step = 1; step <= 25; ++step) {
    std::vector<Part> parts(4);
    Part whole;
    for (Part& part : parts) {
      for (int64_t id = 0; id < 40 && step % 10 != 0 && random() % 16 != 0;
           id += 1 + static_cast<int64_t>(random() % 9))
        part.ids.push_back(id);
      while (part.gradients.size() < 3 * part.ids.size())
        part.gradients.push_back(std::normal_distribution<float>()(random));
      whole.ids.insert(whole.ids.end(), part.ids.begin(), part.ids.end());
      for (const float gradient : part.gradients) whole.gradients.push_back(gradient / 4);
    }
    ASSERT_THAT(Step(ranks, parts), AllOk());
    ASSERT_OK(alone.Update(whole.ids, whole.gradients));
    ASSERT_EQ(AllRows(ranks[step % 4].table), AllRows(alone));
    ASSERT_EQ(ranks[step % 4].table.step(), step);
  }
  EXPECT_GT(cluster.lost_replies(), 10);
}

TEST(Group, RanksWhoseStepsAreCutDifferentlyDoNotWaitForEachOther) {
  TestCluster cluster(2);
  const std::vector<Rank> ranks =
      MakeRanks([&] { return cluster.Connect(); }, Counter("t", 10'000, 1024), 3, Reduce::kSum);
  const auto part = [](int64_t rows) { return Part{Range(rows), Floats(rows * 1024, -1)}; };
  ASSERT_THAT(Step(ranks, {part(10'000), part(1), part(5000)}), AllOk());
  const Floats rows = Rows(ranks[0].table, {0, 4999, 5000, 9999});
  EXPECT_THAT((Floats{rows[0], rows[1024], rows[2048], rows[3072]}),
              testing::ElementsAre(3, 2, 1, 1));
}

TEST(Group, NamesTheMissingRankAndLeavesNothingOfThatStep) {
  TestCluster cluster(2);
  const auto connect = [&] { return cluster.Connect({.timeout = absl::Seconds(1.5)}); };
  const std::vector<Rank> ranks = MakeRanks(connect, Counter("t", 4, 1), 3, Reduce::kSum);
  const Part part{{1}, {-1}};
  ASSERT_THAT(Step(ranks, {part, part, part}), AllOk());
  for (const absl::Status& status : Step(ranks, {{{2}, {-5}}, {{2}, {-5}}}))
    EXPECT_ERROR(status, kDeadlineExceeded, "rank 2 of group \"job\"");
  // Rank 2 comes back as a new client.
  ASSERT_THAT(Step({ranks[0], ranks[1], MakeRanks(connect, Counter("t", 4, 1), 3, Reduce::kSum)[2]},
                   {part, part, part}),
              AllOk());
  EXPECT_EQ(AllRows(ranks[0].table), (Floats{0, 6, 0, 0}));
}

TEST(Group, ThousandsOfMissingRanksAndManyTablesMakeAShortMessageThatBeginsWithTheCause) {
  const TestCluster cluster(1);
  for (const Transport transport : kEveryTransport) {
    const Client client = cluster.Connect({.timeout = absl::Seconds(0.5), .transport = transport});
    std::vector<UpdateItem> items;
    for (char letter = 'a'; letter <= 'z'; ++letter)
      items.push_back(
          {Must(client.CreateTable(Counter(std::string(100, letter), 1, 1), {.exist_ok = true}))});
    const absl::Status status = Must(client.JoinGroup("job", {0, 16'384})).UpdateMany(items);
    EXPECT_ERROR(status, kDeadlineExceeded, "1, 2, 3, 4, 5 and 16378 more", "and 21 more");
    EXPECT_THAT(std::string(status.message()),
                testing::StartsWith("shard " + cluster.addresses()[0] +
                                    ": 16383 ranks of group \"job\" sent no"));
    EXPECT_LT(status.message().size(), 1000);
  }
}

TEST(Group, ASumThatOverflowsOnlyAcrossTheRanksIsRefused) {
  const TestCluster cluster(1);
  const std::vector<Rank> ranks =
      MakeRanks([&] { return cluster.Connect(); }, Counter("t", 4, 1), 2, Reduce::kSum);
  for (const absl::Status& status : Step(ranks, {{{1, 2}, {1, 3e38}}, {{2}, {3e38}}}))
    EXPECT_ERROR(status, kInvalidArgument, "ID 2", "sum to infinity");
  EXPECT_THAT(AllRows(ranks[0].table), testing::Each(0));
}

TEST(Group, RefusesBadInputBeforeSendingAndRanksThatDisagree) {
  TestCluster cluster(2);
  const std::vector<Rank> ranks =
      MakeRanks([&] { return cluster.Connect(); }, Counter("t", 4, 1), 2);
  const Client& client = ranks[0].client;
  EXPECT_ERROR(client.JoinGroup("", {}), kInvalidArgument, "group name");
  EXPECT_ERROR(client.JoinGroup("g", {2, 2}), kInvalidArgument, "rank must be from 0 to 1");
  EXPECT_ERROR(client.JoinGroup("g", {0, 0}), kInvalidArgument, "world_size");
  EXPECT_ERROR(ranks[0].group.Update(ranks[1].table, {}, {}), kInvalidArgument, "another client");
  const absl::Status bad = Step(ranks, {{{1}, {NAN}}})[0];
  EXPECT_ERROR(bad, kInvalidArgument, "\"t\"");
  EXPECT_FALSE(MaybeApplied(bad));
  for (const absl::Status& status : Step(ranks, {{{1}, {1}, 0.5}, {{1}, {1}, 0.25}}))
    EXPECT_ERROR(status, kInvalidArgument, "learning rate");
  ASSERT_THAT(Step(ranks, {{{1}, {-2}}, {}}), AllOk());
  EXPECT_EQ(AllRows(ranks[0].table), (Floats{0, 1, 0, 0}));
}

TEST(Group, AReplacedRankIsToldSoAlsoAfterARestartAndAMove) {
  const ScratchDirectory scratch;
  TestCluster cluster(1, {"--data-dir", scratch.path()});
  std::vector<Rank> claimants;
  for (int i = 0; i < 3; ++i) {
    claimants.push_back(MakeRanks([&] { return cluster.Connect(); }, Counter("t", 1, 1), 1)[0]);
    ASSERT_THAT(Step({claimants[i]}, {{{0}, {-1}}}), AllOk());
  }
  EXPECT_ERROR(Step({claimants[0]}, {{{0}, {-1}}})[0], kInvalidArgument, "has joined");
  cluster[0].Stop();
  cluster[0].Start();
  const TestShard other;
  ASSERT_OK(claimants[2].client.AddShards({other.address()}));
  EXPECT_ERROR(Step({claimants[1]}, {{{0}, {-1}}})[0], kInvalidArgument, "has joined");
  ASSERT_THAT(Step({claimants[2]}, {{{0}, {-1}}}), AllOk());
  EXPECT_EQ(AllRows(claimants[2].table), Floats{4});
}

TEST(Group, GoesOnAfterARestore) {
  TestCluster cluster(2);
  const std::vector<Rank> ranks =
      MakeRanks([&] { return cluster.Connect(); }, Counter("t", 2, 1), 2);
  const ScratchDirectory scratch;
  const Part part{{1}, {-1}};
  for (int step = 0; step < 3; ++step) {
    ASSERT_THAT(Step(ranks, {part, part}), AllOk());
    ASSERT_OK(step == 0 ? ranks[0].client.Save(scratch.path()) : absl::OkStatus());
  }
  ASSERT_OK(ranks[0].client.Restore(scratch.path()));
  ASSERT_OK(ranks[1].client.Reconnect());
  ASSERT_THAT(Step(ranks, {part, part}), AllOk());
  EXPECT_EQ(AllRows(ranks[1].table), (Floats{0, 2}));
  EXPECT_EQ(ranks[1].table.step(), 2);
}

}  // namespace
}  // namespace embank::test
