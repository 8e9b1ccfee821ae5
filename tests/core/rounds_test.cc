// The rounds of a group on one shard, without gRPC, so that ThreadSanitizer can check them.
#include "server/groups/rounds.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <numeric>
#include <thread>

#include "tests/core/write_fixture.h"

namespace embank::test {
namespace {

using testing::Each;

// One shard with one table. Every part has the same gradient for each of the IDs 0 to 15 that are
// in its partitions.
class GroupShard {
 public:
  struct Part {
    uint32_t rank;
    uint64_t round = 1;
    float gradient = -1;
    std::vector<uint32_t> partitions = {0, 1, 2, 3};
    uint64_t join_id = 100 + rank;
    absl::Duration wait = absl::Minutes(5);
    const void* call = nullptr;
    std::weak_ptr<float>* watcher = nullptr;  // Of the memory that it brings.
  };

  static constexpr int64_t kPartBytes = 1000;

  explicit GroupShard(uint32_t world_size, Committer::Approver approver = nullptr)
      : world_size_(world_size), committer_(std::move(approver)) {
    std::iota(ids_.begin(), ids_.end(), 0);
  }

  GroupRank Rank(uint32_t rank, uint64_t join_id) const {
    return {"g", rank, world_size_, false, join_id};
  }

  std::future<absl::Status> Send(const Part& part) {
    const auto gradient = std::make_shared<float>(part.gradient);
    GroupPart::Item item{table_, part.round, static_cast<int64_t>(part.round), 1};
    for (int64_t id : ids_) {
      const uint32_t partition = table_->partitioner().Partition(id);
      if (std::count(part.partitions.begin(), part.partitions.end(), partition) == 0) continue;
      item.gradients.ids.push_back(id);
      item.gradients.rows.push_back(reinterpret_cast<const std::byte*>(gradient.get()));
    }
    const auto answer = std::make_shared<std::promise<absl::Status>>();
    std::future<absl::Status> future = answer->get_future();
    if (part.watcher != nullptr) *part.watcher = gradient;
    rounds_.Add({Rank(part.rank, part.join_id),
                 PartitionSet(4, part.partitions),
                 {item},
                 After(part.wait),
                 0,
                 gradient,
                 kPartBytes},
                {part.call != nullptr ? part.call : answer.get(), [] { return false; },
                 [answer](const absl::Status& status) { answer->set_value(status); }},
                gate_.Enter());
    return future;
  }

  std::vector<float> Rows() const { return ColumnOf(*table_, ids_); }
  Rounds& rounds() { return rounds_; }

 private:
  const uint32_t world_size_;
  std::vector<int64_t> ids_ = std::vector<int64_t>(16);
  MemoryBudget budget_{64 << 20};
  const std::shared_ptr<StoredTable> table_ = MakeColumnTable(budget_);
  Gate gate_;
  Committer committer_;
  Rounds rounds_{committer_, 40 * kPartBytes};
};

bool IsAnswered(const std::future<absl::Status>& answer) {
  return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

// Rank r adds r + 1 to every row in each of 30 rounds. It sends each round in two halves, and a
// copy of the whole races them, as a retry races its original.
void ExpectFourRanksToTrain(GroupShard& shard) {
  std::vector<std::jthread> ranks;
  ranks.reserve(4);
  for (uint32_t rank = 0; rank < 4; ++rank) {
    ranks.emplace_back([&shard, rank] {
      const float gradient = -1 - static_cast<float>(rank);
      for (uint64_t round = 1; round <= 30; ++round) {
        std::future<absl::Status> low = shard.Send({rank, round, gradient, {0, 1}});
        std::future<absl::Status> whole = shard.Send({rank, round, gradient});
        std::future<absl::Status> high = shard.Send({rank, round, gradient, {2, 3}});
        EXPECT_OK(whole.get());
        EXPECT_THAT(shard.Rows(), Each(10 * round));
        EXPECT_OK(low.get());
        EXPECT_OK(high.get());
      }
    });
  }
}

TEST(Rounds, RanksOnManyThreadsApplyEachRoundOnce) {
  GroupShard shard(4);
  ExpectFourRanksToTrain(shard);
}

TEST(Rounds, RanksOnManyThreadsApplyEachRoundOnceIfAnotherThreadCommits) {
  HeldWrites held;
  GroupShard shard(4, held.approver());
  const std::jthread releaser([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (!held.Release()) std::this_thread::yield();
    }
  });
  ExpectFourRanksToTrain(shard);
}

TEST(Rounds, GradientsAreAddedInTheOrderOfTheRanksAndNotOfArrival) {
  GroupShard shard(3);
  shard.Send({.rank = 2, .gradient = -1});
  shard.Send({.rank = 1, .gradient = -1e8});
  ASSERT_OK(shard.Send({.rank = 0, .gradient = 1e8}).get());
  EXPECT_THAT(shard.Rows(), Each(1));  // In float32, 1e8 + 1 is 1e8.
}

TEST(Rounds, NoRankAndNoRepeatIsAnsweredWhileTheCommitIsHeldBack) {
  HeldWrites held;
  GroupShard shard(2, held.approver());
  std::array answers = {shard.Send({0}), shard.Send({1}), shard.Send({0})};
  EXPECT_EQ(held.size(), 1);
  for (const auto& answer : answers) EXPECT_FALSE(IsAnswered(answer));
  EXPECT_THAT(shard.Rows(), Each(0));
  ASSERT_TRUE(held.Release());
  for (auto& answer : answers) EXPECT_OK(answer.get());
  EXPECT_THAT(shard.Rows(), Each(2));
}

TEST(Rounds, ARoundThatIsBeingCommittedNeitherExpiresNorRunsOutOfMemory) {
  HeldWrites held;
  GroupShard shard(40, held.approver());
  std::vector<std::future<absl::Status>> answers;
  answers.reserve(42);
  for (uint32_t rank = 0; rank < 40; ++rank) answers.push_back(shard.Send({rank}));
  answers.push_back(shard.Send({0}));
  answers.push_back(shard.Send({.rank = 1, .wait = absl::ZeroDuration()}));
  EXPECT_EQ(answers.back().wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  ASSERT_TRUE(held.Release());
  for (auto& answer : answers) EXPECT_OK(answer.get());
  EXPECT_THAT(shard.Rows(), Each(40));
}

TEST(Rounds, AnotherClientsRoundIsNotTakenForARepeatWhileTheCommitIsHeldBack) {
  HeldWrites held;
  GroupShard shard(1, held.approver());
  std::future<absl::Status> first = shard.Send({0});
  EXPECT_ERROR(shard.Send({.rank = 0, .join_id = 7}).get(), kInvalidArgument, "another client");
  ASSERT_TRUE(held.Release());
  EXPECT_OK(first.get());
}

TEST(Rounds, ACommitThatFailsFailsEveryRankAndTheRoundCanBeSentAgain) {
  HeldWrites held;
  GroupShard shard(2, held.approver());
  std::array answers = {shard.Send({0}), shard.Send({1}), shard.Send({1})};
  ASSERT_TRUE(held.Release(absl::UnavailableError("no backup")));
  for (auto& answer : answers) EXPECT_ERROR(answer.get(), kUnavailable, "no backup");
  std::array again = {shard.Send({0}), shard.Send({1})};
  ASSERT_TRUE(held.Release());
  for (auto& answer : again) EXPECT_OK(answer.get());
  EXPECT_THAT(shard.Rows(), Each(2));
}

TEST(Rounds, JoiningWaitsForTheGroupsCommit) {
  HeldWrites held;
  GroupShard shard(1, held.approver());
  shard.Send({0});
  std::atomic<bool> is_joining = false;
  const std::jthread joiner([&] {
    is_joining = true;
    shard.rounds().Join(shard.Rank(0, 7));
    EXPECT_THAT(shard.Rows(), Each(1));
  });
  while (!is_joining) std::this_thread::yield();
  std::thread([&] { EXPECT_TRUE(held.Release()); }).join();
}

TEST(Rounds, AMoveCancelsOnlyThePartsThatWaitForItsPartition) {
  GroupShard shard(2);
  std::future<absl::Status> low = shard.Send({.rank = 0, .partitions = {0, 1}});
  std::future<absl::Status> high = shard.Send({.rank = 0, .partitions = {2, 3}});
  shard.rounds().Cancel(3);
  EXPECT_ERROR(high.get(), kFailedPrecondition, "partition 3 is moving");
  EXPECT_OK(shard.Send({.rank = 1, .partitions = {0, 1}}).get());
  EXPECT_OK(low.get());
}

TEST(Rounds, ARepeatReplacesItsEarlierPartAndBothCallsAreAnswered) {
  GroupShard shard(2);
  std::weak_ptr<float> first;
  std::vector<std::future<absl::Status>> answers;
  answers.push_back(shard.Send({.rank = 0, .watcher = &first}));
  EXPECT_FALSE(first.expired());
  while (answers.size() < 100) answers.push_back(shard.Send({0}));
  EXPECT_TRUE(first.expired());
  EXPECT_EQ(shard.rounds().waiting_bytes(), GroupShard::kPartBytes);
  EXPECT_FALSE(IsAnswered(answers[0]));
  answers.push_back(shard.Send({1}));
  for (auto& answer : answers) EXPECT_OK(answer.get());
  EXPECT_THAT(shard.Rows(), Each(2));
  EXPECT_EQ(shard.rounds().waiting_bytes(), 0);
}

TEST(Rounds, APartOutlivesTheCallsThatItRepeatedButNotItsOwn) {
  GroupShard shard(2);
  const std::array<int, 3> calls = {};
  std::vector<std::future<absl::Status>> answers;
  answers.reserve(calls.size());
  for (const int& call : calls) answers.push_back(shard.Send({.rank = 0, .call = &call}));
  shard.rounds().Drop(calls.data());
  EXPECT_EQ(answers[0].get(), absl::CancelledError());
  EXPECT_FALSE(IsAnswered(answers[1]));
  shard.rounds().Drop(&calls[2]);
  EXPECT_EQ(answers[1].get(), absl::CancelledError());
  EXPECT_FALSE(IsAnswered(shard.Send({1})));
  EXPECT_THAT(shard.Rows(), Each(0));
}

TEST(Rounds, PartsThatWouldTakeTooMuchMemoryFailTheirRound) {
  GroupShard shard(100);
  std::future<absl::Status> first = shard.Send({0});
  for (uint32_t rank = 1; rank < 40; ++rank) shard.Send({rank});
  EXPECT_FALSE(IsAnswered(first));
  EXPECT_ERROR(shard.Send({40}).get(), kResourceExhausted, "wait for other ranks");
  EXPECT_ERROR(first.get(), kResourceExhausted, "wait for other ranks");
  EXPECT_EQ(shard.rounds().waiting_bytes(), 0);
}

TEST(Rounds, ARoundThatExpiresNamesTheRanksThatLackAnyOfItsPartitions) {
  GroupShard shard(4);
  std::future<absl::Status> whole = shard.Send({1});
  shard.Send({.rank = 2, .partitions = {0, 1}});
  EXPECT_ERROR(shard.Send({.rank = 0, .wait = absl::ZeroDuration()}).get(), kDeadlineExceeded,
               "ranks 2, 3 of group");
  EXPECT_ERROR(whole.get(), kDeadlineExceeded, "ranks 2, 3 of group");
  EXPECT_THAT(shard.Rows(), Each(0));
}

}  // namespace
}  // namespace embank::test
