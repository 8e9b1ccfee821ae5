// Prefetches, and updates in the background.
#include <cmath>

#include <embank/pipeline.h>

#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Overlap : public testing::Test {
 protected:
  absl::Status Prefetch() { return pipeline_.Prefetch({{table_, ids_}}); }
  absl::Status AddOne() { return pipeline_.Update({{table_, ids_, Floats(ids_.size(), -1)}}); }

  TestCluster cluster_{2};
  Client client_ = cluster_.Connect({.timeout = absl::Seconds(2)});
  Table table_ = Must(client_.CreateTable(Counter("t", 100, 1)));
  Pipeline pipeline_{client_};
  const Ids ids_ = Range(100);
};

TEST_F(Overlap, RowsMissExactlyTheUpdatesBetweenTheirPrefetchAndTheirUse) {
  for (const int depth : {0, 1, 3}) {
    ASSERT_OK(table_.Assign(ids_, Floats(100, 0)));
    for (int i = 0; i < depth; ++i) ASSERT_OK(Prefetch());
    for (int step = 0; step < 50; ++step) {
      ASSERT_OK(step + depth < 50 ? Prefetch() : absl::OkStatus());
      ASSERT_THAT(Must(pipeline_.Next())[0], Each(std::max(step - depth, 0)));
      ASSERT_OK(AddOne());
    }
    ASSERT_OK(pipeline_.Flush());
    EXPECT_THAT(AllRows(table_), Each(50));
  }
}

TEST_F(Overlap, CallsReturnWhileAShardIsFrozenAndCopyTheirArguments) {
  cluster_[0].Freeze();
  Ids ids = {1, 2, 3};
  Ids offsets = {0, 1, 3};
  Floats gradients = {-1, -10};
  const Bags bags{.offsets = offsets, .mode = BagMode::kSum, .include_last_offset = true};
  ASSERT_OK(AddOne());
  ASSERT_OK(pipeline_.Update({{table_, ids, gradients, bags}}));
  ASSERT_OK(pipeline_.Prefetch({{table_, ids, bags}, {table_, ids}}));
  ids = offsets = {-1, -1, -1};
  gradients = {NAN, NAN};
  cluster_[0].Thaw();
  EXPECT_THAT(Must(pipeline_.Next()), ElementsAre(ElementsAre(2, 22), ElementsAre(2, 11, 11)));
}

TEST_F(Overlap, AFailedUpdateSurfacesOnceAtTheNextCall) {
  ASSERT_OK(pipeline_.Update({{table_, {7}, {NAN}}}));
  ASSERT_OK(client_.PrefetchMany({}).Wait());
  const absl::Status failure = AddOne();
  EXPECT_ERROR(failure, kInvalidArgument, "earlier background update", "NaN", "ID 7");
  EXPECT_FALSE(MaybeApplied(failure));
  ASSERT_OK(AddOne());
  ASSERT_OK(pipeline_.Flush());
  EXPECT_THAT(AllRows(table_), Each(1));
}

TEST_F(Overlap, AnUpdateThatMeetsADeadShardSaysThatItMayHaveBeenApplied) {
  cluster_[1].Kill();
  ASSERT_OK(AddOne());
  ASSERT_OK(Prefetch());
  const absl::Status failure = pipeline_.Next().status();
  EXPECT_ERROR(failure, kUnavailable, "earlier background update", cluster_[1].address());
  EXPECT_TRUE(MaybeApplied(failure));
}

TEST_F(Overlap, AnUpdateReusesItsLookupsPlanAfterAPrefetchOfOtherIds) {
  const IdPlan plan;
  const Table batch = table_.WithPlan(plan);
  EXPECT_THAT(Rows(batch, {7, 3, 7}), Each(0));
  ASSERT_OK(Prefetch());
  ASSERT_OK(pipeline_.Next());
  ASSERT_OK(batch.Update({7, 3, 7}, {-1, -2, -4}));
  EXPECT_EQ(plan.reuses(), 1);

  ASSERT_OK(batch.Update({7, 3, 3}, {-8, -16, -32}));  // Other IDs get a new plan.
  EXPECT_EQ(plan.reuses(), 1);
  EXPECT_THAT(Rows(table_, {3, 7}), ElementsAre(50, 13));
}

TEST_F(Overlap, NextGivesItsOwnPrefetchsError) {
  EXPECT_ERROR(pipeline_.Next(), kFailedPrecondition, "Prefetch");
  ASSERT_OK(pipeline_.Prefetch({{table_, {100}}}));
  ASSERT_OK(Prefetch());
  EXPECT_ERROR(pipeline_.Next(), kOutOfRange, "ID 100");
  EXPECT_THAT(Must(pipeline_.Next())[0], Each(0));
}

}  // namespace
}  // namespace embank::test
