// Partitions, dedup and the batch plan.
#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "client/batch/limits.h"
#include "client/batch/pieces.h"
#include "tests/support/property.h"

namespace embank::test {
namespace {

using Ids = std::vector<int64_t>;

Layout LayoutOf(size_t shards) {
  return DealPartitions(1, std::vector<Member>(shards), 0, kDefaultPartitions);
}

TEST(Partitioner, UsesThePublishedSplitMix64) {
  EXPECT_EQ(SplitMix64(0), 0xe220a8397b1dcdaf);
  EXPECT_EQ(SplitMix64(1234567), 6457827717110365317U);
  EXPECT_EQ(Partitioner(256).Partition(5), (5 + 0xaf) % 256);
}

TEST(Partitioner, IsOneToOne) {
  ExpectProperty([](int64_t id) {
    const Partitioner partitioner(1U << *rc::gen::inRange(0, 15));
    RC_ASSERT(partitioner.Id(partitioner.Partition(id), partitioner.Slot(id)) == id);
  });
}

TEST(Partitioner, CountsEachPartitionsRows) {
  ExpectProperty([] {
    const Partitioner partitioner(1U << *rc::gen::inRange(0, 9));
    const int64_t rows = *rc::gen::inRange(1, 2000);
    std::map<uint32_t, int64_t> counts;
    for (int64_t id = 0; id < rows; ++id) ++counts[partitioner.Partition(id)];
    for (uint32_t p = 0; p < partitioner.partitions(); ++p) {
      RC_ASSERT(partitioner.RowsIn(p, rows) == counts[p]);
    }
  });
}

TEST(Routing, ConsecutiveStridedAndZipfRankedIdsLoadShardsWithinATenth) {
  std::map<std::string, Ids> patterns;
  for (const int64_t stride : Ids{1, 2, 3, 5, 256, 1000, 65'536, int64_t{1} << 32}) {
    for (int64_t i = 0; i < 40'000; ++i)
      patterns["stride " + std::to_string(stride)].push_back(i * stride);
  }
  std::mt19937_64 random(1);
  for (int i = 0; i < 100'000; ++i) {  // Ranks in a table of 8 million, with exponent 1.05.
    const double u = std::uniform_real_distribution()(random);
    patterns["zipf"].push_back(
        static_cast<int64_t>(std::pow(1 + u * (std::pow(8e6, -0.05) - 1), -20)));
  }
  for (const size_t shards : {2, 3, 4, 5, 8}) {
    const Layout layout = LayoutOf(shards);
    for (const auto& [name, ids] : patterns) {
      const internal::BatchPlan plan({ids, 4}, internal::Destinations::Of(layout), false,
                                     {std::nullopt, IdPlan()});
      const auto shares = plan.Split(0, plan.units(), internal::Destinations::Of(layout));
      std::set<size_t> loads;
      for (const auto& share : *shares) loads.insert(share.units.size());
      EXPECT_LE(*loads.rbegin() * 10, *loads.begin() * 11) << name << " on " << shards << " shards";
    }
  }
}

TEST(Dedup, AgreesWithAMap) {
  ExpectProperty([](const Ids& pool) {
    RC_PRE(!pool.empty());
    const auto ids = *rc::gen::container<Ids>(rc::gen::elementOf(pool));
    Ids in_order;
    std::map<int64_t, std::vector<uint32_t>> positions;
    for (uint32_t i = 0; i < ids.size(); ++i) {
      if (!positions.contains(ids[i])) in_order.push_back(ids[i]);
      positions[ids[i]].push_back(i);
    }
    const Deduped deduped = Dedup(ids);
    RC_ASSERT(deduped.ids == in_order);
    const Repeats repeats = GroupRepeats(deduped);
    for (size_t i = 0; i < in_order.size(); ++i) {
      RC_ASSERT(std::vector(repeats.Of(i).begin(), repeats.Of(i).end()) == positions[in_order[i]]);
    }
  });
}

TEST(Pieces, CoverEveryIdOnceWithinTheLimitsAndNameATableOnceInAWave) {
  ExpectProperty([] {
    const Layout layout = LayoutOf(1);
    Ids ids(600);
    std::iota(ids.begin(), ids.end(), 0);
    const IdPlan handle;
    std::deque<internal::BatchPlan> plans;
    std::vector<const internal::BatchPlan*> pointers;
    for (int count = *rc::gen::inRange(1, 8); count > 0; --count) {
      const internal::Batch batch{{ids.data(), *rc::gen::inRange<size_t>(0, 600)},
                                  size_t{4} << *rc::gen::inRange(10, 17)};
      pointers.push_back(&plans.emplace_back(batch, internal::Destinations::Of(layout), false,
                                             internal::PlanHandles{std::nullopt, handle}));
    }
    std::vector<size_t> covered(plans.size());
    for (const internal::Wave& wave : internal::CutIntoWaves(pointers, *rc::gen::inRange(1, 4))) {
      RC_ASSERT(wave.size() <= internal::kWavePieces);
      std::set<size_t> named;
      for (const internal::Piece& piece : wave) {
        size_t bytes = 0;
        for (const internal::Cut& cut : piece) {
          RC_ASSERT(named.insert(cut.plan).second);
          RC_ASSERT(std::exchange(covered[cut.plan], cut.end) == cut.begin);
          bytes += (cut.end - cut.begin) * (plans[cut.plan].row_bytes() + 8);
        }
        RC_ASSERT(bytes <= internal::kPieceBytes);
      }
    }
    for (size_t i = 0; i < plans.size(); ++i) RC_ASSERT(covered[i] == plans[i].units());
  });
}

class IdPlans : public testing::Test {
 protected:
  auto Plan(const Ids& ids, const Layout& layout, const std::optional<IdPlan>& handle = {}) const {
    return internal::FindOrMakePlan(ids, internal::Destinations::Of(layout),
                                    {handle, tables_default_});
  }

  const Layout one_ = DealPartitions(1, {{"a:1", 1}}, 0, 16);
  const Layout two_ = DealPartitions(1, {{"a:1", 1}, {"b:1", 2}}, 0, 16);
  const IdPlan tables_default_;
};

TEST_F(IdPlans, AreReusedOnlyForEqualIdsOnAnEqualLayout) {
  const auto first = Plan({5, 7, 5}, one_);
  EXPECT_EQ(Plan({5, 7, 5}, one_), first);
  EXPECT_EQ(Plan({5, 7, 5}, two_)->shares.size(), 2);
  EXPECT_EQ(Plan({5, 7, 9}, two_)->deduped.ids, Ids({5, 7, 9}));
}

TEST_F(IdPlans, InAHandleOutlastOtherCallsOnTheTable) {
  const IdPlan handle;
  const auto first = Plan({5, 7, 5}, two_, handle);
  EXPECT_EQ(handle.reuses(), 0);
  Plan({1, 2}, two_, IdPlan());
  Plan({3}, two_);
  EXPECT_EQ(Plan({5, 7, 5}, two_, handle), first);
  EXPECT_EQ(Plan({5, 7}, two_, handle)->deduped.inverse, std::vector<uint32_t>({0, 1}));
  EXPECT_EQ(handle.reuses(), 2);
  EXPECT_EQ(Plan({}, two_, handle)->deduped.ids, Ids());
  EXPECT_EQ(handle.reuses(), 2);
}

}  // namespace
}  // namespace embank::test
