// Tables that take memory only for the rows that have been written.
#include <cmath>

#include "tests/support/lossy_proxy.h"
#include "tests/support/random_run.h"

namespace embank::test {
namespace {

using testing::Each;

TableSpec AnyKey(const std::string& name, int64_t dim) { return Counter(name, kAnyKey, dim); }

Ids From(int64_t first, int64_t count) {
  Ids ids = Range(count);
  for (int64_t& id : ids) id += first;
  return ids;
}

absl::Status AddOne(const Table& table, const Ids& ids) {
  return table.Update(ids, Floats(ids.size() * table.dim(), -1));
}

int64_t StoredRowsOf(const Table& table) {
  EXPECT_OK(table.Refresh());
  return table.stored_rows();
}

TEST(GrowingTable, ABillionRowsTakeNoMemoryUntilWrittenAndHaveADenseTablesBits) {
  const TestCluster cluster(3, {"--memory-limit", "20MB"});
  const Client client = cluster.Connect();
  TableSpec spec{.name = "big", .rows = 1'000'000'000, .dim = 20, .seed = 7};
  EXPECT_ERROR(client.CreateTable(spec), kResourceExhausted, "with grow set");
  spec.grow = true;
  const Table big = Must(client.CreateTable(spec));
  EXPECT_EQ(Rows(big, From(999'990'000, 10'000)).size(), 200'000);
  EXPECT_THAT(cluster.MemoryUsed(), Each(0));
  EXPECT_EQ(StoredRowsOf(big), 0);
  EXPECT_ERROR(AddOne(big, {1'000'000'000}), kOutOfRange, "[0, 1000000000)");

  const Table dense =
      Must(client.CreateTable({.name = "dense", .rows = 3000, .dim = 20, .seed = 7}));
  for (int64_t step = 0; step < 3; ++step) {
    for (const Table& table : {big, dense})
      ASSERT_OK(table.Update(From(500 * step, 1000), Rows(table, Range(1000))));
  }
  EXPECT_TRUE(SameBits(Rows(big, Range(3000)), AllRows(dense)));
  EXPECT_EQ(StoredRowsOf(big), 2000);
}

TEST(GrowingTable, RemovalComesAfterTheClientsBackgroundWrites) {
  const TestCluster cluster(2);
  const Table table = Must(cluster.Connect().CreateTable(AnyKey("t", 16)));
  const Ids ids = Range(20'000);
  const Floats gradients(ids.size() * 16, 1);
  for (int i = 0; i < 6; ++i) {
    const Pending update = table.UpdateAsync(ids, gradients);
    EXPECT_EQ(Must(i % 2 == 0 ? table.Delete(ids) : table.Evict(0)), 20'000);
  }
}

TEST(GrowingTable, ItsSettingsAreCheckedAndADenseOneRemovesNothing) {
  const TestCluster cluster(1);
  const Client client = cluster.Connect();
  EXPECT_ERROR(client.CreateTable({.name = "t", .rows = 5, .dim = 1, .admit_probability = 0.5}),
               kInvalidArgument, "set grow");
  EXPECT_ERROR(
      client.CreateTable({.name = "t", .rows = kAnyKey, .dim = 1, .admit_probability = NAN}),
      kInvalidArgument, "admit_probability");
  const Table dense = Must(client.CreateTable({.name = "t", .rows = 5, .dim = 1}));
  EXPECT_ERROR(client.CreateTable({.name = "t", .rows = kAnyKey, .dim = 1}, {.exist_ok = true}),
               kAlreadyExists, "rows 5, not any key; grow false, not true");
  EXPECT_ERROR(dense.Delete({1}), kInvalidArgument, "\"t\"", "grow");
  EXPECT_ERROR(dense.Evict(1), kInvalidArgument, "grow");
  const Table growing = Must(client.CreateTable({.name = "u", .rows = 5, .dim = 1, .grow = true}));
  ASSERT_OK(AddOne(growing, {1}));
  EXPECT_ERROR(growing.Delete({1, 5}), kOutOfRange, "ID 5 at position 1");
  EXPECT_ERROR(growing.Evict(-1), kInvalidArgument, "idle_steps");
  EXPECT_ERROR(growing.Scan(0).Next(), kInvalidArgument, "batch_size");
  EXPECT_EQ(StoredRowsOf(growing), 1);
}

TEST(GrowingTable, AdmissionStoresTheStatedShareAndTheSameKeysOnAnyCluster) {
  std::vector<Floats> results;
  for (const int shards : {1, 3}) {
    const TestCluster cluster(shards);
    TableSpec spec = AnyKey("t", 1);
    spec.admit_probability = 0.1;
    const Table table = Must(cluster.Connect().CreateTable(spec));
    for (int step = 1; step <= 3; ++step) {
      ASSERT_OK(AddOne(table, Range(100'000)));
      EXPECT_NEAR(StoredRowsOf(table), 100'000 * (1 - std::pow(0.9, step)), 600);
    }
    // A key that was admitted in the first step has had every update since.
    const Floats& rows = results.emplace_back(Rows(table, Range(100'000)));
    EXPECT_NEAR(std::count(rows.begin(), rows.end(), 3), 10'000, 400);
    const int64_t before = StoredRowsOf(table);
    ASSERT_OK(table.Assign(From(-100, 100), Floats(100, 5)));
    EXPECT_EQ(StoredRowsOf(table), before + 100);
  }
  EXPECT_EQ(results[0], results[1]);
}

TEST(GrowingTable, AFullShardRefusesNewRowsWholeAndGrowsAgainAfterAnEviction) {
  const TestCluster cluster(1, {"--memory-limit", "8MiB"});
  const Client client = cluster.Connect();
  const Table dense = Must(client.CreateTable(Counter("dense", 10, 1)));
  const Table table = Must(client.CreateTable(AnyKey("t", 64)));
  int64_t stored = 0;
  while (AddOne(table, From(stored, 1000)).ok()) stored += 1000;
  EXPECT_GT(stored * 256, 7'000'000);
  EXPECT_LE(cluster.MemoryUsed()[0], 8 << 20);

  const Ids old_and_new = From(stored - 1000, 2000);
  const absl::Status status =
      client.UpdateMany({{dense, {0}, {-1}}, {table, old_and_new, Floats(128'000, -1)}});
  EXPECT_ERROR(status, kResourceExhausted, cluster.addresses()[0], "table \"t\"",
               "evict or delete");
  EXPECT_FALSE(MaybeApplied(status));
  EXPECT_THAT(AllRows(dense), Each(0));
  EXPECT_THAT(Rows(table, From(stored - 1000, 1000)), Each(1));
  EXPECT_THAT(Rows(table, From(stored, 1000)), Each(0));
  EXPECT_EQ(StoredRowsOf(table), stored);
  EXPECT_EQ(table.step(), stored / 1000);

  ASSERT_OK(AddOne(table, Range(10)));
  EXPECT_EQ(Must(table.Evict(1)), stored - 10);
  EXPECT_THAT(Rows(table, Range(10)), Each(2));
  EXPECT_OK(client.CreateTable(Counter("another", 1'500'000, 1)));
  EXPECT_OK(AddOne(table, old_and_new));
}

TEST(GrowingTable, DeletedRowsMemoryIsUsedAgain) {
  const TestCluster cluster(2, {"--memory-limit", "4MiB"});
  const Table table = Must(cluster.Connect().CreateTable(AnyKey("t", 64)));
  for (int64_t round = 0; round < 20; ++round) {
    ASSERT_OK(AddOne(table, From(round * 10'000, 10'001)));
    ASSERT_EQ(Must(table.Delete(From(round * 10'000 + 1, 10'000))), 10'000);
  }
  EXPECT_EQ(StoredRowsOf(table), 20);
}

TEST(GrowingTable, LostRepliesChangeNeitherWhatIsRemovedNorTheCount) {
  ProxiedCluster cluster(2);
  const Table table = Must(cluster.Connect().CreateTable(AnyKey("t", 1)));
  cluster.Lose(2, LossyProxy::Loss::kReset);
  for (int round = 0; round < 4; ++round) {
    ASSERT_OK(AddOne(table, Range(1000)));
    ASSERT_OK(AddOne(table, Range(700)));
    EXPECT_EQ(Must(table.Delete(From(-50, 150))), 100);
    EXPECT_EQ(Must(table.Evict(1)), 300);
  }
  EXPECT_GE(cluster.lost_replies(), 30);
  EXPECT_THAT(Rows(table, {0, 100, 700}), testing::ElementsAre(0, 8, 0));
}

TEST(GrowingTable, AnotherClientsStepsCountAsIdleTime) {
  const TestCluster cluster(2);
  const Table janitor = Must(cluster.Connect().CreateTable(AnyKey("t", 1)));
  const Table trainer = Must(cluster.Connect().OpenTable("t"));
  for (int64_t id = 0; id < 10; ++id) ASSERT_OK(AddOne(trainer, {id}));
  EXPECT_EQ(Must(janitor.Evict(3)), 7);
  EXPECT_THAT(Rows(trainer, {6, 7}), testing::ElementsAre(0, 1));
}

TEST(HashKey, IsXxh64) {
  EXPECT_EQ(HashKey(""), static_cast<int64_t>(0xef46db3751d8e999));
  EXPECT_EQ(HashKey("abc"), 0x44bc2cf5ad770999);
}

}  // namespace
}  // namespace embank::test
