// What a table remembers of its writers.
#include "server/storage/marks.h"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>
#include <vector>

#include "server/storage/key_map.h"
#include "tests/support/matchers.h"
#include "tests/support/property.h"

namespace embank::test {
namespace {

struct MarkedShard {
  explicit MarkedShard(uint32_t partitions) : partitions(partitions) {}

  // Returns whether the partition applied the write.
  bool Write(WriteId id, uint32_t partition) {
    if (!marks.CheckRemembers(id).ok() || marks.Begin(id).Has(partition)) return false;
    marks.Finish(id, PartitionSet(partitions, {&partition, 1}));
    return true;
  }

  const uint32_t partitions;
  MemoryBudget budget{0};
  Reservation reservation{budget};
  Marks marks{partitions, reservation};
};

TEST(Marks, SavedTogetherKnowAWriterWhoseLatestWriteWentToNoneOfThem) {
  MarkedShard saved(4);
  for (uint32_t partition = 0; partition < 4; ++partition) saved.Write({1, 5}, partition);
  saved.Write({1, 6}, 3);
  const std::array<uint32_t, 3> served = {0, 1, 2};
  MarkedShard loaded(4);
  for (const uint32_t partition : served)
    loaded.marks.Import(partition, saved.marks.Export(partition, PartitionSet(4, served)), 0);
  for (const uint32_t partition : served) EXPECT_FALSE(loaded.Write({1, 5}, partition));
  for (const uint32_t partition : served) EXPECT_TRUE(loaded.Write({1, 6}, partition));
}

TEST(Marks, OfADroppedCopyAreErasedAndThoseOfOtherPartitionsStay) {
  MarkedShard shard(256);
  for (const uint64_t writer : {1, 2}) {
    for (const uint32_t partition : {6, 70}) ASSERT_TRUE(shard.Write({writer, 5}, partition));
  }
  shard.marks.Erase(70);
  for (const uint64_t writer : {1, 2}) {
    EXPECT_FALSE(shard.Write({writer, 5}, 6));
    EXPECT_TRUE(shard.Write({writer, 5}, 70));
  }
}

TEST(Marks, TakeUnderAHundredBytesEachAndAreCounted) {
  MarkedShard shard(256);
  for (int64_t writers = 1; writers <= 5000; ++writers) {
    ASSERT_TRUE(shard.Write({static_cast<uint64_t>(writers), 1}, 255));
    ASSERT_LT(shard.budget.used(), 100 * writers);
    ASSERT_GE(shard.budget.used(), (8 + 8 + 32) * writers);  // A writer, a sequence and the bits.
  }
}

TEST(Marks, ExpireOnlyIfTheyHaveATimeThatHasPassedAndWereIdleForAWholePeriod) {
  MarkedShard shard(4);
  const WriteId kept{1, 1, 0};
  const WriteId idle{2, 1, 100};
  const WriteId ahead{3, 1, 5000};
  for (const WriteId id : {kept, idle, ahead, WriteId{4, 1, 90}}) shard.Write(id, 0);
  shard.marks.Expire(1000);
  EXPECT_EQ(shard.marks.size(), 4);
  shard.Write({4, 2, 200}, 0);
  const int64_t before = shard.budget.used();
  shard.marks.Expire(1000);
  EXPECT_EQ(shard.marks.size(), 3);
  EXPECT_LT(shard.budget.used(), before);
  EXPECT_ERROR(shard.marks.CheckRemembers(idle), kDeadlineExceeded, "no longer knows");
  for (const WriteId id : {kept, idle, ahead}) EXPECT_FALSE(shard.Write(id, 0));
  EXPECT_TRUE(shard.Write({2, 2, 1001}, 0));
}

// Any earlier write may come again at any time, the clocks are wild, and partitions move.
TEST(Marks, NoWriteIsAppliedTwiceAndNoneInFlightIsSkipped) {
  ExpectProperty([] {
    constexpr uint32_t kPartitions = 4;
    std::array<MarkedShard, 2> shards = {MarkedShard(kPartitions), MarkedShard(kPartitions)};
    std::array<int, kPartitions> owners = {0, 0, 1, 1};
    std::array<uint64_t, 3> sequences = {};
    std::vector<WriteId> sent;
    std::set<std::tuple<uint64_t, uint64_t, uint32_t>> applied;
    for (int step = 0; step < 120; ++step) {
      const uint32_t partition = *rc::gen::inRange<uint32_t>(0, kPartitions);
      MarkedShard& owner = shards[owners[partition]];
      const int action = *rc::gen::resize(100, rc::gen::inRange(0, 10));
      if (action < 2 || sent.empty()) {
        const uint64_t writer = *rc::gen::inRange<uint64_t>(0, 3);
        sent.push_back({writer + 1, ++sequences[writer],
                        writer == 0 ? 0 : *rc::gen::inRange<uint32_t>(1, 2 + step)});
      } else if (action == 2) {
        owner.marks.Expire(*rc::gen::inRange<uint32_t>(0, 200));
      } else if (action == 3) {
        owners[partition] ^= 1;
        shards[owners[partition]].marks.Import(partition, owner.marks.Export(partition),
                                               owner.marks.forgotten());
      } else {
        const WriteId id = action < 7 ? sent.back() : *rc::gen::elementOf(sent);
        const bool is_new = !applied.contains({id.writer, id.sequence, partition});
        const bool is_due = is_new && id.sequence == sequences[id.writer - 1] &&
                            owner.marks.CheckRemembers(id).ok();
        const bool wrote = owner.Write(id, partition);
        RC_ASSERT(is_new || !wrote);
        RC_ASSERT(wrote || !is_due);
        if (wrote) applied.emplace(id.writer, id.sequence, partition);
      }
    }
  });
}

TEST(KeyMap, VisitsInStagesMeetEveryKeyThatStaysWhileTheMapChanges) {
  ExpectProperty([](const std::set<int64_t>& keys, uint64_t salt) {
    KeyMap map(salt);
    map.Resize(keys.size());
    for (const int64_t key : keys) map.Insert({key, 1, 0});
    std::set<int64_t> met;
    for (std::optional<uint64_t> from = 0; from;) {
      std::vector<int64_t> now;
      from = map.VisitFrom(*from, *rc::gen::inRange(2, 9),
                           [&](const KeyMap::Entry& entry) { now.push_back(entry.key); });
      for (const int64_t key : now) {
        if (met.insert(key).second && key % 2 == 0)
          map.Erase(map.Find(key, map.Home(map.Hash(key))));
      }
      map.Resize(map.size() + *rc::gen::inRange<size_t>(0, 50));
    }
    RC_ASSERT(met == keys);
  });
}

}  // namespace
}  // namespace embank::test
