#include "server/storage/age_order.h"

#include <map>
#include <random>
#include <set>

#include "tests/support/matchers.h"

namespace embank::test {
namespace {

// The steps pass 2^31 or 2^32, where their low bits wrap, and some last for many writes.
TEST(AgeOrder, GivesTheOldestKeysOfASortedSet) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    std::mt19937_64 random(seed);
    const size_t share = size_t{3} << seed % 12;
    const uint64_t writes_per_step = seed % 3 == 0 ? 3 * share : 1 + random() % 40;
    int64_t step = (int64_t{1} << (31 + seed % 2)) - 20;
    KeyMap map(random());
    map.Resize(share + 1);
    MemoryBudget budget(0);
    Reservation reservation(budget);
    AgeOrder order(map, share, step, reservation);
    std::map<int64_t, int64_t> steps;
    std::set<std::pair<int64_t, int64_t>> by_age;
    const auto remove = [&](int64_t key) {
      KeyMap::Entry* const entry = map.Find(key);
      if (entry == nullptr) return;
      order.Leave(*entry);
      map.Erase(entry);
      by_age.erase({steps.extract(key).mapped(), key});
    };
    for (size_t write = 0; write < 200 + 8 * share; ++write) {
      step += random() % writes_per_step == 0 ? 1 : 0;
      const auto key = static_cast<int64_t>(random() % (share * (2 + seed % 5)) - share);
      remove(key);
      if (random() % 16 == 0) continue;
      const KeyMap::Entry entry{key, 1, static_cast<uint32_t>(step)};
      map.Insert(entry);
      order.Enter(entry);
      by_age.emplace(steps[key] = step, key);
      if (map.size() <= share) continue;
      std::vector<int64_t> oldest;
      order.TakeOldest(
          1, [&](const KeyMap::Entry& one) { return one.key == key; }, oldest);
      const auto expected = std::next(by_age.begin(), by_age.begin()->second == key ? 1 : 0);
      ASSERT_THAT(oldest, testing::ElementsAre(expected->second)) << "seed " << seed;
      remove(oldest[0]);
    }
    EXPECT_LT(budget.used(), 4096 + 16 * share);
  }
}

}  // namespace
}  // namespace embank::test
