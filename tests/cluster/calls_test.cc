// Lookups and writes: small and odd shapes, bags, several tables, background calls, bad input.
#include <cmath>

#include "tests/support/lossy_proxy.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

// Row i holds i + 1.
Table Numbered(const Client& client, const std::string& name, int64_t rows, int64_t dim = 1) {
  Table table = Must(client.CreateTable(Counter(name, rows, dim)));
  Floats values;
  for (int64_t id : Range(rows)) values.insert(values.end(), dim, static_cast<float>(id + 1));
  EXPECT_OK(table.Assign(Range(rows), values));
  return table;
}

Floats Pooled(const Table& table, const Ids& ids, const Bags& bags) {
  Floats out((bags.offsets.size() - (bags.include_last_offset ? 1 : 0)) * table.dim(), NAN);
  EXPECT_OK(table.LookupBags(ids, bags, absl::MakeSpan(out)));
  return out;
}

TEST(Shapes, FewRowsOnManyShards) {
  for (const auto& [rows, shards] : {std::pair(13, 5), std::pair(2, 4)}) {
    const TestCluster cluster(shards);
    const Table table = Numbered(cluster.Connect(), "t", rows);
    ASSERT_OK(table.Update(Range(rows), Floats(rows, 1)));
    const Ids ids = Range(rows);
    EXPECT_EQ(AllRows(table), Floats(ids.begin(), ids.end()));
    Floats out(1);
    EXPECT_ERROR(table.Lookup({rows}, absl::MakeSpan(out)), kOutOfRange, "out of range");
  }
}

class Calls : public testing::Test {
 protected:
  TestCluster cluster_{3};
  Client client_ = cluster_.Connect();
};

TEST_F(Calls, EmptyBatchesWorkAndAnEmptyUpdateIsAStep) {
  const Table table = Numbered(client_, "t", 2);
  EXPECT_OK(table.Lookup({}, {}));
  EXPECT_OK(table.Assign({}, {}));
  EXPECT_OK(table.LookupBags({}, {.mode = BagMode::kSum}, {}));
  EXPECT_THAT(Pooled(table, {}, {{0, 0}, BagMode::kMean}), ElementsAre(0, 0));
  EXPECT_OK(client_.LookupMany({}));
  EXPECT_OK(client_.UpdateMany({}));
  EXPECT_OK(table.Update({}, {}));
  EXPECT_OK(table.UpdateBags({}, {{0}, BagMode::kMean}, {5}));
  EXPECT_EQ(Must(cluster_.Connect().OpenTable("t")).step(), 2);
  EXPECT_THAT(AllRows(table), ElementsAre(1, 2));
}

TEST_F(Calls, TheLargestDimWorks) {
  const Table table = Numbered(client_, "t", 3, kMaxDim);
  ASSERT_OK(table.Update({2}, Floats(kMaxDim, 1)));
  EXPECT_THAT(Rows(table, {1, 2}), Each(2));
}

TEST_F(Calls, EmptyBagsAreZero) {
  const Table table = Numbered(client_, "t", 3);
  EXPECT_THAT(Pooled(table, {0, 1, 2}, {{0, 1, 1, 3}, BagMode::kSum}), ElementsAre(1, 0, 5, 0));
  EXPECT_THAT(Pooled(table, {0, 1, 2}, {{0, 1, 1, 3}, BagMode::kMean}), ElementsAre(1, 0, 2.5, 0));
  EXPECT_THAT(Pooled(table, {0, 1, 2}, {{0, 1, 1, 3}, BagMode::kSum, {2, 3, -1}, true}),
              ElementsAre(2, 0, 3));
  ASSERT_OK(table.UpdateBags({0, 1, 2}, {{0, 1, 1, 3}, BagMode::kMean}, {1, 100, 1, 100}));
  EXPECT_THAT(AllRows(table), ElementsAre(0, 1.5, 2.5));
}

TEST(Bags, TravelInWhicheverFormIsFewerBytes) {
  ProxiedCluster cluster(1);
  const LossyProxy& wire = cluster.proxies.front();
  const Table table = Numbered(cluster.Connect(), "t", 1000, 100);
  const auto reply_bytes = [&](const Table& from, const Ids& ids, const Ids& offsets, float sum) {
    const int64_t before = wire.reply_bytes();
    EXPECT_THAT(Pooled(from, ids, {offsets, BagMode::kSum}), Each(sum));
    return wire.reply_bytes() - before;
  };
  // A row is 400 bytes. One bag of 1,000 rows, then 1,000 bags of the same row.
  EXPECT_LT(reply_bytes(table, Range(1000), {0}, 500'500), 1000);
  EXPECT_LT(reply_bytes(table, Ids(1000, 6), Range(1000), 7), 1000);
  const Table unpooled = Must(cluster.Connect({.pool_on_shards = false}).OpenTable("t"));
  EXPECT_GT(reply_bytes(unpooled, Range(1000), {0}, 500'500), 400'000);

  const int64_t before = wire.request_bytes();
  ASSERT_OK(table.UpdateBags(Range(1000), {{0}, BagMode::kSum}, Floats(100, 1)));
  EXPECT_LT(wire.request_bytes() - before, 10'000);
  EXPECT_THAT(Rows(table, {999}), Each(999));
}

TEST(Many, TablesShareOneRoundTrip) {
  ProxiedCluster cluster(1);
  const Client client = cluster.Connect();
  const Table a = Numbered(client, "a", 5);
  const Table b = Numbered(client, "b", 5, 2);
  // The third reply from now is the first to be lost.
  cluster.Lose(3, LossyProxy::Loss::kReset);
  Floats a_rows(2);
  Floats b_bag(2);
  ASSERT_OK(client.UpdateMany({{a, {4}, {1}}, {b, {0, 1}, {2, 4}, Bags{{0}, BagMode::kSum}, 0.5}}));
  ASSERT_OK(client.LookupMany({{a, {4, 0}, absl::MakeSpan(a_rows)},
                               {b, {0, 4}, absl::MakeSpan(b_bag), Bags{{0}, BagMode::kSum}}}));
  EXPECT_EQ(cluster.lost_replies(), 0);
  EXPECT_THAT(a_rows, ElementsAre(4, 1));
  EXPECT_THAT(b_bag, ElementsAre(5, 4));
}

TEST_F(Calls, MoreItemsThanARequestHoldsAreCutUp) {
  const Table table = Numbered(client_, "t", 1);
  const Ids id = {0};
  Floats out(3 * kMaxRequestParts);
  std::vector<LookupItem> items;
  for (float& value : out) items.push_back({table, id, {&value, 1}});
  ASSERT_OK(client_.LookupManyAsync(items).Wait());
  EXPECT_THAT(out, Each(1));
}

TEST_F(Calls, OneBadIdOrNaNAtTheEndOfALargeBatchChangesNoShard) {
  constexpr int64_t kRows = 300'000;  // Two pieces.
  const Table table = Must(client_.CreateTable(Counter("words", kRows, 8)));
  Ids ids = Range(kRows);
  Floats values(kRows * 8, 1);

  ids.back() = kRows;
  const absl::Status bad_id = table.Update(ids, values);
  EXPECT_EQ(bad_id,
            absl::OutOfRangeError(
                R"(table "words": ID 300000 at position 299999 is out of range [0, 300000))"));
  ids.back() = -1;
  EXPECT_ERROR(table.Assign(ids, values), kOutOfRange, "ID -1 at position 299999");

  ids.back() = kRows - 1;
  values.back() = NAN;
  EXPECT_EQ(
      table.Update(ids, values),
      absl::InvalidArgumentError(
          R"(table "words": gradient NaN at position 299999, column 7 (ID 299999) is not finite)"));
  values.back() = -INFINITY;
  EXPECT_ERROR(table.Assign(ids, values), kInvalidArgument, "value -inf at position 299999");

  ids.back() = kRows - 2;
  values.back() = values[values.size() - 9] = 3e38;
  EXPECT_ERROR(table.Update(ids, values), kInvalidArgument, "ID 299998", "position 299998",
               "sum to infinity");

  EXPECT_EQ(AllRows(table), Floats(values.size(), 0));
  EXPECT_EQ(table.step(), 0);
}

TEST_F(Calls, BadBagsChangeNothing) {
  const Table table = Must(client_.CreateTable(Counter("t", 100, 1)));
  const auto update = [&](const Bags& bags, const Floats& gradients) {
    return table.UpdateBags({0, 1, 2}, bags, gradients);
  };
  const BagMode sum = BagMode::kSum;
  EXPECT_ERROR(update({.offsets = {0}}, {1}), kInvalidArgument, "table \"t\"", "need a mode");
  EXPECT_ERROR(update({{}, sum}, {}), kInvalidArgument, "no bags");
  EXPECT_ERROR(update({{1}, sum}, {1}), kInvalidArgument, "offset 1 at position 0 must be 0");
  EXPECT_ERROR(update({{0, 2, 1}, sum}, {1, 1, 1}), kInvalidArgument, "offset 1 at position 2");
  EXPECT_ERROR(update({{0, 4}, sum}, {1, 1}), kInvalidArgument, "offset 4 at position 1");
  EXPECT_ERROR(update({{0, 2}, sum, {}, true}, {1}), kInvalidArgument, "must end with");
  EXPECT_ERROR(update({{0}, sum}, {1, 1}), kInvalidArgument, "(1 bag x dim 1), but got 2");
  EXPECT_ERROR(update({{0}, sum, {1, 1}}, {1}), kInvalidArgument, "2 per_sample_weights for 3");
  EXPECT_ERROR(update({{0}, BagMode::kMean, {1, 1, 1}}, {1}), kInvalidArgument, "mode sum");
  EXPECT_ERROR(update({{0}, sum, {1, NAN, 1}}, {1}), kInvalidArgument, "NaN at position 1");
  EXPECT_ERROR(update({{0, 3}, sum}, {1, NAN}), kInvalidArgument, "(bag 1)");
  EXPECT_THAT(AllRows(table), Each(0));
}

TEST_F(Calls, AnOverflowInABagThatTheShardsWouldExpandChangesNothing) {
  const Table table = Must(client_.CreateTable(Counter("t", 100, 64)));
  Ids ids = Range(100);
  ids.push_back(42);
  EXPECT_ERROR(table.UpdateBags(ids, {{0}, BagMode::kSum}, Floats(64, 3e38)), kInvalidArgument,
               "ID 42", "infinity");
  Floats weights(101, 1);
  weights[7] = 1e30;
  EXPECT_ERROR(table.UpdateBags(ids, {{0}, BagMode::kSum, weights}, Floats(64, 1e30)),
               kInvalidArgument, "ID 7", "infinity");
  EXPECT_THAT(AllRows(table), Each(0));
}

TEST_F(Calls, BadInputForOneTableLeavesAllUnchanged) {
  const Table a = Must(client_.CreateTable(Counter("a", 2, 1)));
  const Table b = Must(client_.CreateTable(Counter("b", 2, 1)));
  const Table foreign = Must(cluster_.Connect().OpenTable("b"));
  EXPECT_ERROR(client_.UpdateMany({{a, {0}, {1}}, {b, {0}, {NAN}}}), kInvalidArgument,
               "table \"b\"");
  EXPECT_ERROR(client_.UpdateMany({{a, {0}, {1}}, {b, {0}, {1, 1}}}), kInvalidArgument,
               "but got 2");
  EXPECT_ERROR(client_.UpdateMany({{a, {0}, {1}}, {b, {0}, {1}, {}, -1}}), kInvalidArgument, "lr");
  EXPECT_ERROR(client_.UpdateMany({{a, {0}, {1}}, {a, {1}, {1}, {}, 2}}), kInvalidArgument,
               "two learning rates");
  EXPECT_ERROR(client_.UpdateMany({{a, {0}, {1}}, {foreign, {0}, {1}}}), kInvalidArgument,
               "another client");
  EXPECT_ERROR(client_.UpdateMany({{a, {0}, {1}}, {a, {1}, {NAN}}}), kInvalidArgument,
               "item 2 of its 2: gradient NaN at position 0");
  EXPECT_ERROR(a.Assign({0, 0}, {NAN, 1}), kInvalidArgument, "position 0");
  EXPECT_THAT(AllRows(a), Each(0));
  EXPECT_EQ(a.step(), 0);
}

TEST_F(Calls, BackgroundWritesApplyInOrderAndTheDestructorWaits) {
  const Table table = Must(client_.CreateTable(Counter("t", 1, 1)));
  const Ids id = {0};
  const Floats ten = {10};
  const Floats one = {1};
  {
    std::vector<Pending> calls;
    for (int i = 0; i < 50; ++i) {
      calls.push_back(table.AssignAsync(id, ten));
      calls.push_back(table.UpdateAsync(id, one));
    }
  }
  EXPECT_THAT(AllRows(table), ElementsAre(9));
  EXPECT_EQ(table.step(), 50);
}

TEST_F(Calls, ABackgroundFailureIsReturnedOrElsePrinted) {
  const Table table = Must(client_.CreateTable(Counter("t", 1, 1)));
  const Ids id = {5};
  const Floats one = {1};
  testing::internal::CaptureStderr();
  EXPECT_ERROR(table.UpdateAsync(id, one).Wait(), kOutOfRange, "ID 5");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  testing::internal::CaptureStderr();
  (void)table.UpdateAsync(id, one);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("ID 5"));
}

TEST_F(Calls, APendingCallOutlivesItsClientAndTable) {
  Numbered(client_, "t", 3);
  const Ids id = {2};
  Floats out(1);
  Pending call = Must(cluster_.Connect().OpenTable("t")).LookupAsync(id, absl::MakeSpan(out));
  EXPECT_OK(call.Wait());
  EXPECT_THAT(out, ElementsAre(3));
}

TEST_F(Calls, CloseFinishesBackgroundCallsAndRefusesLaterOnes) {
  const Table table = Must(client_.CreateTable(Counter("t", 1, 1)));
  const Ids id = {0};
  const Floats one = {1};
  Pending call = table.UpdateAsync(id, one);
  client_.Close();
  EXPECT_TRUE(call.WaitFor(absl::ZeroDuration()));
  EXPECT_OK(call.Wait());
  EXPECT_ERROR(table.Update(id, one), kFailedPrecondition, "closed");
  EXPECT_ERROR(client_.ListTables(), kFailedPrecondition, "closed");
  EXPECT_ERROR(client_.Reconnect(), kFailedPrecondition, "closed");
}

}  // namespace
}  // namespace embank::test
