// Creating, opening, listing and dropping tables.
#include <cmath>
#include <limits>
#include <thread>

#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

Words Names(const Client& client) {
  Words names;
  for (const Table& table : Must(client.ListTables())) names.push_back(table.name());
  return names;
}

class Tables : public testing::Test {
 protected:
  TestCluster cluster_{3, {"--memory-limit", "10MiB"}};
  Client client_ = cluster_.Connect();
};

TEST_F(Tables, AnotherClientOpensTheSameSpecRowsAndStep) {
  const TableSpec spec{.name = "t",
                       .rows = 50,
                       .dim = 3,
                       .dtype = DType::kBFloat16,
                       .init = Uniform{-2, 3},
                       .optimizer = SparseAdam{0.1, {0.5, 0.6}, 0.01, 0.2},
                       .seed = 9};
  const Table table = Must(client_.CreateTable(spec));
  for (int64_t id = 0; id < 5; ++id) ASSERT_OK(table.Update({id}, {1, 2, 3}));

  const Table opened = Must(Must(Client::Connect({cluster_[1].address()})).OpenTable("t"));
  EXPECT_EQ(opened.spec(), spec);
  EXPECT_EQ(opened.step(), 5);
  EXPECT_EQ(opened.stored_rows(), 50);
  EXPECT_EQ(AllRows(opened), AllRows(table));
}

TEST_F(Tables, StepCountsUpdatesFromEveryHandleAndClientButNotAssignments) {
  const Table first = Must(client_.CreateTable(Counter("t", 50, 1)));
  const Table second = Must(client_.OpenTable("t"));
  const Table remote = Must(cluster_.Connect().OpenTable("t"));
  ASSERT_OK(first.Update({1}, {1}));
  ASSERT_OK(second.Update({}, {}));
  ASSERT_OK(first.Assign({1}, {1}));
  EXPECT_EQ(first.step(), 2);
  ASSERT_OK(remote.Refresh());
  EXPECT_EQ(remote.step(), 2);
  ASSERT_OK(remote.Update({1}, {1}));
  Rows(first, {1});
  EXPECT_EQ(first.step(), 3);
}

TEST_F(Tables, DropFreesTheMemoryAndTheName) {
  const Table old = Must(client_.CreateTable(Counter("b", 768, 4)));
  ASSERT_OK(client_.CreateTable(Counter("a", 768, 1)));
  EXPECT_THAT(Names(client_), ElementsAre("a", "b"));
  EXPECT_THAT(cluster_.MemoryUsed(), ElementsAre(86 * 60, 85 * 60, 85 * 60));

  ASSERT_OK(client_.DropTable("b"));
  EXPECT_THAT(Names(client_), ElementsAre("a"));
  EXPECT_THAT(cluster_.MemoryUsed(), ElementsAre(86 * 12, 85 * 12, 85 * 12));
  EXPECT_ERROR(client_.OpenTable("b"), kNotFound, "\"b\"");
  EXPECT_ERROR(client_.DropTable("b"), kNotFound, "\"b\"");

  const Table fresh = Must(client_.CreateTable(Counter("b", 768, 4)));
  const absl::Status late = old.Update(Range(768), Floats(3072, 1));
  EXPECT_ERROR(late, kNotFound, "table \"b\"", "dropped");
  EXPECT_FALSE(MaybeApplied(late));
  EXPECT_EQ(old.step(), 0);
  EXPECT_ERROR(old.Refresh(), kNotFound, "replaced");
  EXPECT_THAT(AllRows(fresh), Each(0));
}

TEST_F(Tables, ATakenNameFailsOrIsOpenedOrIsReplaced) {
  const Table table = Must(client_.CreateTable(Counter("t", 1, 1)));
  ASSERT_OK(table.Update({0}, {-7}));
  EXPECT_ERROR(client_.CreateTable(Counter("t", 1, 1)), kAlreadyExists, "\"t\"", "exist_ok");
  EXPECT_ERROR(client_.CreateTable(Counter("t", 1, 2), {.exist_ok = true}), kAlreadyExists,
               "dim 1, not 2");
  EXPECT_ERROR(client_.CreateTable(Counter("t", 1, 1), {.exist_ok = true, .replace = true}),
               kInvalidArgument, "not both");
  EXPECT_THAT(AllRows(Must(client_.CreateTable(Counter("t", 1, 1), {.exist_ok = true}))), Each(7));
  EXPECT_THAT(AllRows(Must(client_.CreateTable(Counter("t", 1, 2), {.replace = true}))),
              ElementsAre(0, 0));
  EXPECT_ERROR(table.Update({0}, {1}), kNotFound, "replaced");
}

TEST_F(Tables, OneTooBigIsRefusedWithTheSizesAndTheShardsLiveOn) {
  const Table small = Must(client_.CreateTable(Counter("small", 10, 1)));
  const std::vector<int64_t> before = cluster_.MemoryUsed();
  // 85 or 86 partitions of half a MiB. Beside the small table, a shard has room for 19.
  const auto big = client_.CreateTable({.name = "big", .rows = 262'144, .dim = 64});
  EXPECT_ERROR(big, kResourceExhausted, "table \"big\" needs 4",
               " MiB on shard 127.0.0.1:", "of 10 MiB free",
               "use 14 shards or make the table smaller");
  EXPECT_ERROR(client_.CreateTable(
                   {.name = "big", .rows = std::numeric_limits<int64_t>::max(), .dim = kMaxDim}),
               kResourceExhausted, "EiB");
  EXPECT_EQ(cluster_.MemoryUsed(), before);
  EXPECT_THAT(Names(client_), ElementsAre("small"));
  EXPECT_OK(small.Update({1}, {1}));
}

TEST_F(Tables, AReplacementThatDoesNotFitKeepsTheOldTable) {
  const Table old = Must(client_.CreateTable(Counter("t", 5'000'000, 1)));
  ASSERT_OK(old.Update({3}, {-1}));
  EXPECT_ERROR(client_.CreateTable(Counter("t", 5'000'000, 1), {.replace = true}),
               kResourceExhausted, "dropping it first");
  EXPECT_THAT(Rows(old, {3}), ElementsAre(1));
}

TEST_F(Tables, AFullShardStillTrains) {
  const TestCluster full(1, {"--memory-limit", "4000"});
  const Client client = full.Connect();
  const Table table = Must(client.CreateTable(Counter("t", 1000, 1)));
  EXPECT_OK(table.Update(Range(1000), Floats(1000, 1)));
  EXPECT_ERROR(client.CreateTable(Counter("u", 1, 1)), kResourceExhausted, "0 B of 3.9 KiB free");
}

TEST_F(Tables, BadSpecsAreRefusedByName) {
  const auto create = [&](TableSpec spec) {
    spec.name = "t";
    return client_.CreateTable(spec);
  };
  const auto with = [&](const Initializer& init, const Optimizer& optimizer) {
    return create({.rows = 1, .dim = 1, .init = init, .optimizer = optimizer});
  };
  EXPECT_ERROR(create({.rows = 0, .dim = 1}), kInvalidArgument, "table \"t\": rows", "not 0");
  EXPECT_ERROR(create({.rows = 1, .dim = -1}), kInvalidArgument, "dim", "not -1");
  EXPECT_ERROR(create({.rows = 1, .dim = 65'537}), kInvalidArgument, "1 to 65536");
  EXPECT_ERROR(with(Normal{-1}, SGD{}), kInvalidArgument, "std");
  EXPECT_ERROR(with(Uniform{1, 0}, SGD{}), kInvalidArgument, "high");
  EXPECT_ERROR(with(Constant{1e39}, SGD{}), kInvalidArgument, "value");
  EXPECT_ERROR(with(Normal{}, SGD{NAN}), kInvalidArgument, "lr", "nan");
  EXPECT_ERROR(with(Normal{}, Adagrad{.eps = -1}), kInvalidArgument, "eps");
  EXPECT_ERROR(with(Normal{}, SparseAdam{.betas = {0.9, 1}}), kInvalidArgument, "betas");
  EXPECT_THAT(Names(client_), testing::IsEmpty());
}

TEST_F(Tables, NamesAreJustText) {
  for (const std::string& name :
       Words{"../a b/\"c\"", "%s {} \\n", "слова/単語", std::string(255, 'x')}) {
    ASSERT_OK(client_.CreateTable(Counter(name, 1, 1)));
    EXPECT_EQ(Must(client_.OpenTable(name)).name(), name);
  }
  EXPECT_ERROR(client_.CreateTable(Counter("", 1, 1)), kInvalidArgument, "1 to 255");
  EXPECT_ERROR(client_.OpenTable(""), kInvalidArgument, "1 to 255");
  EXPECT_ERROR(client_.CreateTable(Counter(std::string(256, 'x'), 1, 1)), kInvalidArgument, "256");
  EXPECT_ERROR(client_.CreateTable(Counter("a\nb", 1, 1)), kInvalidArgument, "\"a\\nb\"");
  EXPECT_ERROR(client_.CreateTable(Counter("a\xff", 1, 1)), kInvalidArgument, "UTF-8");
}

TEST_F(Tables, ClientsRacingToCreateGetOneTable) {
  std::vector<std::jthread> trainers;
  trainers.reserve(6);
  for (int i = 0; i < 6; ++i) {
    trainers.emplace_back([&] {
      const auto table =
          cluster_.Connect().CreateTable(Counter("t", 1'000'000, 1), {.exist_ok = true});
      ASSERT_OK(table);
      EXPECT_OK(table->Update({0}, {-1}));
    });
  }
  trainers.clear();
  EXPECT_THAT(Rows(Must(client_.OpenTable("t")), {0}), ElementsAre(6));
}

TEST(Creation, IsAllOrNothingWhenOneShardIsShortOfMemory) {
  TestCluster roomy(2);
  const TestShard tight({"--memory-limit", "1MB"});
  const Client client =
      Must(Client::Connect({roomy[0].address(), tight.address(), roomy[1].address()}));
  EXPECT_ERROR(client.CreateTable(Counter("t", 1'000'000, 16)), kResourceExhausted,
               tight.address());
  EXPECT_THAT(roomy.MemoryUsed(), ElementsAre(0, 0, 0));
  EXPECT_THAT(Names(client), testing::IsEmpty());
}

TEST(Creation, IsRefusedWhenTheLimitPromisesMoreThanTheMachineHas) {
  const TestCluster cluster(1, {"--memory-limit", "100TB"});
  const Client client = cluster.Connect();
  EXPECT_ERROR(client.CreateTable(Counter("t", int64_t{1} << 36, 256)), kResourceExhausted,
               "needs 64 TiB", "machine or cgroup has only");
  EXPECT_OK(client.CreateTable(Counter("t", 1, 1)));
}

}  // namespace
}  // namespace embank::test
