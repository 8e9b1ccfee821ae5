// The main paths of saving and restoring. tests/python/test_checkpoints.py has the breadth.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "tests/support/scratch_directory.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;

class Checkpoints : public testing::Test {
 protected:
  ScratchDirectory scratch_;
  const std::filesystem::path path_ = scratch_.path() / "first";
  TestCluster cluster_{3};
  Client client_ = cluster_.Connect();
};

TEST_F(Checkpoints, AChildForkedDuringASaveKeepsNoLockOnTheFolder) {
  ASSERT_OK(client_.CreateTable(Counter("t", 10, 1)));
  pid_t child = -1;
  const auto fork_once = [&](int64_t /*done*/, int64_t /*total*/) {
    if (child < 0) child = fork();
    while (child == 0) pause();
  };
  EXPECT_OK(client_.Save(path_, {.progress = fork_once}));
  EXPECT_OK(client_.Restore(path_));
  ASSERT_GT(child, 0);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_F(Checkpoints, TrainingGoesOnBitForBitOnAnotherCluster) {
  // The first takes two files, and the last has unaligned records.
  for (const TableSpec& spec :
       std::vector<TableSpec>{{.name = "a", .rows = 3000, .dim = 1024, .optimizer = SparseAdam{}},
                              {.name = "b", .rows = kAnyKey, .dim = 7},
                              {"c", 3000, 3, DType::kBFloat16, Normal{}, RowWiseAdagrad{}}}) {
    const Table table = Must(client_.CreateTable(spec));
    ASSERT_OK(table.Update(Range(3000), Rows(table, Range(3000))));
  }
  ASSERT_OK(client_.Save(path_, {.extra = "state"}));

  const TestCluster other(1);
  const Client resumed = other.Connect({.transport = Transport::kGrpc});
  double share = 0;
  const auto note = [&](int64_t done, int64_t total) {
    share = static_cast<double>(done) / static_cast<double>(total);
  };
  EXPECT_EQ(Must(resumed.Restore(path_, {.progress = note})), "state");
  EXPECT_EQ(share, 1);
  const Ids ids = {0, 1500, 2999};
  for (const char* name : {"a", "b", "c"}) {
    std::vector<Floats> results;
    for (const Client& client : {client_, resumed}) {
      const Table table = Must(client.OpenTable(name));
      ASSERT_OK(table.Update(ids, Rows(table, ids)));
      results.push_back(Rows(table, ids));
    }
    EXPECT_TRUE(results[0] == results[1]) << name;
  }
}

TEST_F(Checkpoints, ARestoreHealsTheLossOfTheCoordinatorAndFencesOffOlderClients) {
  const Table table = Must(client_.CreateTable(Counter("t", 100, 1)));
  ASSERT_OK(table.Update(Range(100), Floats(100, -1)));
  ASSERT_OK(client_.Save(path_));
  TestShard& coordinator = cluster_[cluster_.CoordinatorIndex()];
  coordinator.Kill();
  coordinator.Start();
  ASSERT_OK(cluster_.Connect().Restore(path_));
  EXPECT_ERROR(table.Update(Range(100), Floats(100, -1)), kAborted, "reconnect");
  ASSERT_OK(client_.Reconnect());
  EXPECT_THAT(AllRows(table), Each(1));
}

TEST_F(Checkpoints, ARestoreThatIsCutShortServesNothingUntilItIsRunAgain) {
  const Table table = Must(client_.CreateTable(Counter("t", 100, 1)));
  ASSERT_OK(client_.CreateTable(Counter("u", 100, 1)));
  ASSERT_OK(client_.Save(path_));
  const std::filesystem::path away = scratch_.path() / "away";
  const auto hide_while_loading = [&](int64_t done, int64_t total) {
    if (2 * done > total) std::filesystem::rename(path_, away);
  };
  const absl::Status status = client_.Restore(path_, {.progress = hide_while_loading}).status();
  EXPECT_ERROR(status, kNotFound, "cut short");
  EXPECT_TRUE(MaybeApplied(status));
  EXPECT_ERROR(cluster_.Connect().OpenTable("t"), kAborted, "cut short");
  ASSERT_OK(client_.Restore(away));
  EXPECT_THAT(AllRows(table), Each(0));
}

TEST_F(Checkpoints, OlderOnesArePrunedAndADamagedOneIsRefused) {
  const Table table = Must(client_.CreateTable(Counter("t", 100, 1)));
  ASSERT_OK(client_.Save(scratch_.path() / "older", {.keep_last = 1}));
  ASSERT_OK(client_.Save(path_, {.keep_last = 1}));
  EXPECT_EQ(Must(LatestCheckpoint(scratch_.path())), path_);
  scratch_.Write("first/manifest.json", "{");
  EXPECT_ERROR(client_.Restore(path_), kDataLoss, "manifest.json");
  EXPECT_FALSE(Must(LatestCheckpoint(scratch_.path())).has_value());
  EXPECT_THAT(AllRows(table), Each(0));
}

}  // namespace
}  // namespace embank::test
