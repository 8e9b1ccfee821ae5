// Calls on several tables, whose pieces travel together, and whose rows share a matrix.
#include <cmath>
#include <thread>

#include <embank/group.h>

#include "tests/support/lossy_proxy.h"

namespace embank::test {
namespace {

// Six features of 2,048 samples, side by side: about 13 MB of rows, so there are several pieces.
// The even ones have an ID for a sample, and the odd ones a bag of five.
class SixFeatures {
 public:
  static constexpr int64_t kSamples = 2048;
  static constexpr int64_t kDim = 128;
  static constexpr int64_t kRows = 5 * kSamples;
  static constexpr int64_t kWidth = 6 * kDim;

  explicit SixFeatures(const Client& client) {
    for (int i = 0; i < 6; ++i)
      tables_.push_back(
          Must(client.CreateTable(Counter(std::to_string(i), kRows, kDim), {.exist_ok = true}))
              .WithStride(kWidth));
    for (int64_t& offset : offsets_) offset *= 5;
  }

  // Each feature's gradient is minus its number, counted from 1.
  static Floats Gradient() {
    Floats gradient(kSamples * kWidth);
    for (size_t i = 0; i < gradient.size(); ++i)
      gradient[i] = -1 - static_cast<float>(static_cast<int>(i % kWidth / kDim));
    return gradient;
  }

  // What the lookup gives after `steps` of that.
  static Floats Expected(float steps) {
    Floats rows = Gradient();
    for (size_t i = 0; i < rows.size(); ++i) rows[i] *= i / kDim % 2 == 0 ? -steps : -5 * steps;
    return rows;
  }

  std::vector<UpdateItem> Updates(const Floats& gradient) const {
    std::vector<UpdateItem> items;
    for (size_t i = 0; i < tables_.size(); ++i)
      items.push_back(
          {tables_[i], IdsOf(i), absl::MakeSpan(gradient).subspan(i * kDim), BagsOf(i)});
    return items;
  }

  Floats LookUp(const Client& client) const {
    const std::shared_ptr<float> memory = client.AllocateOutput(kSamples * kWidth);
    const absl::Span<float> out(memory.get(), kSamples * kWidth);
    std::fill(out.begin(), out.end(), NAN);
    std::vector<LookupItem> items;
    for (size_t i = 0; i < tables_.size(); ++i)
      items.push_back({tables_[i], IdsOf(i), out.subspan(i * kDim), BagsOf(i)});
    EXPECT_OK(client.LookupMany(items));
    return {out.begin(), out.end()};
  }

 private:
  absl::Span<const int64_t> IdsOf(size_t i) const {
    return {ids_.data(), static_cast<size_t>(i % 2 == 0 ? kSamples : kRows)};
  }
  std::optional<Bags> BagsOf(size_t i) const {
    return i % 2 == 0 ? std::nullopt : std::optional(Bags{offsets_, BagMode::kSum});
  }

  std::vector<Table> tables_;
  const Ids ids_ = Range(kRows);
  Ids offsets_ = Range(kSamples);
};

using Waves = testing::TestWithParam<Transport>;
INSTANTIATE_TEST_SUITE_P(Over, Waves, testing::ValuesIn(kEveryTransport),
                         [](const auto& info) { return NameOf(info.param); });

TEST_P(Waves, FeaturesShareAMatrixAndABadGradientInTheLastChangesNone) {
  const TestCluster cluster(2);
  const Client client = cluster.Connect({.transport = GetParam()});
  const SixFeatures features(client);
  Floats gradient = SixFeatures::Gradient();
  ASSERT_OK(client.UpdateMany(features.Updates(gradient)));
  gradient[4 * SixFeatures::kDim] = NAN;
  const absl::Status refused = client.UpdateMany(features.Updates(gradient));
  EXPECT_ERROR(refused, kInvalidArgument, "table \"4\"", "NaN at position 0");
  EXPECT_FALSE(MaybeApplied(refused));
  EXPECT_TRUE(features.LookUp(client) == SixFeatures::Expected(1));
}

TEST_P(Waves, AGroupsBagsAndPooledLookupsStayExactWhilePartitionsMove) {
  const TestCluster cluster(2, {"--partitions", "16"});
  const TestShard added;
  const std::array clients = {cluster.Connect({.transport = GetParam()}),
                              cluster.Connect({.transport = GetParam()})};
  const std::array all = {SixFeatures(clients[0]), SixFeatures(clients[1])};
  const std::jthread mover([&] {
    const Client client = cluster.Connect();
    EXPECT_OK(client.AddShards({added.address()}));
    EXPECT_OK(client.RemoveShards({cluster.addresses()[0]}));
  });
  const auto train = [&](int rank) {
    const Client& client = clients[rank];
    const SixFeatures& features = all[rank];
    const Group group = Must(client.JoinGroup("job", {rank, 2}));
    const Floats gradient = SixFeatures::Gradient();
    for (int step = 1; step <= 4; ++step) {
      ASSERT_OK(group.UpdateMany(features.Updates(gradient)));
      ASSERT_TRUE(features.LookUp(client) == SixFeatures::Expected(static_cast<float>(step)));
    }
  };
  const std::jthread other(train, 1);
  train(0);
}

TEST(Pieces, AFullShardChangesNoTableOfACallThatFitsInAPiece) {
  const TestCluster cluster(1, {"--memory-limit", "8MB"});
  const Client client = cluster.Connect();
  const Table dense = Must(client.CreateTable(Counter("dense", 10'000, 128)));
  TableSpec spec = Counter("growing", 10'000, 128);
  spec.grow = true;
  const Table growing = Must(client.CreateTable(spec));
  const Ids ids = Range(10'000);
  const Floats gradient(ids.size() * 128, -1);
  EXPECT_ERROR(client.UpdateMany({{dense, ids, gradient}, {growing, ids, gradient}}),
               kResourceExhausted, "table \"growing\"");
  EXPECT_EQ(dense.step(), 0);
  Floats rows(gradient.size(), 1);
  ASSERT_OK(dense.Lookup(ids, absl::MakeSpan(rows)));
  EXPECT_TRUE(rows == Floats(rows.size(), 0));
}

TEST(Stride, MustSuitTheDimAndTheArray) {
  const TestCluster cluster(1);
  const Client client = cluster.Connect();
  const Table table = Must(client.CreateTable(Counter("t", 9, 4)));
  Floats out(9);
  const Ids ids = {1, 2};
  const auto look_up = [&](int64_t stride) {
    return table.WithStride(stride).Lookup(ids, absl::MakeSpan(out));
  };
  EXPECT_OK(look_up(5));
  EXPECT_ERROR(look_up(6), kInvalidArgument, "expected 10 floats", "stride of 6");
  for (const int64_t stride : {-1, 3})
    EXPECT_ERROR(look_up(stride), kInvalidArgument, "the stride must be");
}

// Each ID is in two bags, far apart. With Adam, a row that got two updates would move twice as far.
TEST(LargeBags, TravelPooledAndStillMakeOneUpdateOfEachRow) {
  constexpr int64_t kRows = 160'000;
  constexpr int64_t kDim = 64;
  const ProxiedCluster cluster(2);
  const Client client = cluster.Connect();
  Ids ids = Range(2 * kRows);
  for (int64_t& id : ids) id %= kRows;
  const Ids offsets = {0, kRows / 2, kRows};
  const Floats gradients(3 * kDim, -1);
  for (const bool in_a_group : {false, true}) {
    const Table table = Must(client.CreateTable({.name = "t",
                                                 .rows = kRows,
                                                 .dim = kDim,
                                                 .init = Constant{0},
                                                 .optimizer = SparseAdam{.lr = 1}},
                                                {.replace = true}));
    const std::array items = {UpdateItem{table, ids, gradients, Bags{offsets, BagMode::kSum}}};
    const int64_t before = cluster.proxies.front().request_bytes();
    ASSERT_OK(in_a_group ? Must(client.JoinGroup("g", {})).UpdateMany(items)
                         : client.UpdateMany(items));
    EXPECT_LT(cluster.proxies.front().request_bytes() - before, 10 * kRows);  // Half of the IDs.
    const Floats rows = AllRows(table);
    EXPECT_NEAR(std::ranges::min(rows), 1, 1e-5);
    EXPECT_NEAR(std::ranges::max(rows), 1, 1e-5);
  }
}

}  // namespace
}  // namespace embank::test
