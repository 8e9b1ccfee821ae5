// Copies, mirrors and searches from C++. The Python suite has their values and their mishaps.
#include <optional>

#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Serving, AMirrorInInt8FollowsTrainingAndIsSearched) {
  const TestCluster training(2);
  const TestCluster serving(2);
  const Client reader = serving.Connect();
  const Table table = Must(training.Connect().CreateTable(Counter("t", kAnyKey, 2)));
  const Mirror mirror = Must(table.MirrorTo(reader, DType::kInt8));
  ASSERT_OK(table.Assign(Ids{-1, 5, 9}, Floats{0, 255, 1, 1, 2, 2}));
  EXPECT_EQ(Must(mirror.Sync()), 3);
  ASSERT_OK(table.Update(Ids{5}, Floats{-2, -2}));
  ASSERT_OK(table.Delete(Ids{9}));
  EXPECT_EQ(Must(mirror.Sync()), 2);

  const Table copy = Must(reader.OpenTable("t"));
  EXPECT_THAT(Must(copy.Keys()), ElementsAre(-1, 5));
  const Neighbours found = Must(copy.Nearest(Floats{1, 0, 0, 1}, 1));
  EXPECT_THAT(found.ids, ElementsAre(5, -1));
  EXPECT_THAT(found.scores, ElementsAre(3, 255));
  EXPECT_EQ(Must(copy.Stats()).largest[0].norm, 255);
  Floats mean(2);
  ASSERT_OK(copy.LookupBags(Ids{-1, 5}, {{0}, BagMode::kMean}, absl::MakeSpan(mean)));
  EXPECT_THAT(mean, ElementsAre(1.5, 129));
  EXPECT_THAT(Rows(Must(copy.Copy("wide", {.dtype = DType::kFloat16})), {5}), Each(3));
}

TEST(Serving, TheShardsRefuseAnOlderMirrorInTheMiddleOfItsSync) {
  const TestCluster training(2);
  const TestCluster serving(1);
  const Client reader = serving.Connect();
  const Ids ids = Range(40'000);
  const Table table = Must(training.Connect().CreateTable(Counter("t", 40'000, 128)));
  const Mirror older = Must(table.MirrorTo(reader));
  ASSERT_OK(older.Sync());
  ASSERT_OK(table.Assign(ids, Floats(ids.size() * 128, 1)));
  std::optional<int64_t> sent_by_newer;
  const auto take_over = [&](int64_t done, int64_t total) {
    if (!sent_by_newer && done < total) sent_by_newer = Must(Must(table.MirrorTo(reader)).Sync());
  };
  EXPECT_ERROR(older.Sync(take_over), kFailedPrecondition, "a newer mirror");
  EXPECT_EQ(sent_by_newer, 40'000);
}

}  // namespace
}  // namespace embank::test
