// Moves among shards in one process, with each message lost or repeated.
#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "common/threads/mutex.h"
#include "server/coordinator/rebalance_plan.h"
#include "server/writes/row_write.h"
#include "tests/core/fake_cluster.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

using Delivery = FakeCluster::Delivery;

constexpr int64_t kRows = 64;
constexpr int64_t kMiB = 1 << 20;
constexpr uint64_t kDense = 1;
constexpr uint64_t kGrowing = 2;

// Shards 0 and 1 hold two tables, in which every write adds 1 to every row. Shard 2 is blank.
class Trained {
 public:
  explicit Trained(FakeCluster::Network network)
      : network_(std::move(network)),
        cluster_({kMiB, kMiB, 8 * kMiB},
                 [this](Message message, size_t to, const Delivery& delivery) {
                   return is_set_up_ ? network_(message, to, delivery) : delivery();
                 }) {
    Coordinator& first = cluster_.coordinators[0];
    EXPECT_OK(first.Form({cluster_.members[0], cluster_.members[1]}, 4, Soon()).status);
    for (const uint64_t id : {kDense, kGrowing}) {
      const TableSpec spec{std::to_string(id), kRows,  1, DType::kFloat32,
                           Constant{0},        SGD{1}, 0, id == kGrowing};
      EXPECT_OK(first.CreateTable({id, spec}, IfExists::kFail, Soon()).status);
    }
    generation_ = cluster_.shards[0].generation();
    Write();
    is_set_up_ = true;
  }

  static Deadline Soon() { return After(absl::Seconds(20)); }
  Shard& shard(size_t index) { return cluster_.shards[index]; }

  // As a client would: it repeats its latest write everywhere, and goes on once all have had it.
  void Write() {
    MutexLock lock(writing_);
    if (sequence_ == 0 || Send()) ++sequence_;
    Send();
  }

  // Has shard 2 take the place of the coordinator.
  Outcome Replace(uint64_t id = 7, Deadline deadline = Soon()) {
    const Coordinator::Change change{{cluster_.members[2]}, {shard(0).instance()}};
    Outcome outcome;
    while (!outcome.done && Clock::now() < deadline) {
      for (Coordinator& coordinator : cluster_.coordinators) {
        if (outcome.done || !coordinator.IsInCharge()) continue;
        outcome = coordinator.Rebalance(id, change, std::nullopt, After(absl::Milliseconds(50)));
      }
      std::this_thread::yield();
    }
    return outcome;
  }

  void ExpectEachWriteOnce() {
    Write();
    MutexLock lock(writing_);
    std::map<std::pair<uint64_t, int64_t>, std::vector<float>> found;
    ForEachRow([&](uint64_t table_id, const auto& table, std::span<const int64_t> ids) {
      std::vector<float> values(ids.size());
      table->Lookup(Must(table->Select(ids)), reinterpret_cast<std::byte*>(values.data()));
      for (size_t i = 0; i < ids.size(); ++i) found[{table_id, ids[i]}].push_back(values[i]);
    });
    ASSERT_EQ(found.size(), 2 * kRows);
    for (const auto& [row, values] : found)
      ASSERT_EQ(values, std::vector{static_cast<float>(sequence_)});
  }

 private:
  // Shows `visit` the rows that each shard serves.
  template <typename Visit>
  void ForEachRow(Visit visit) {
    for (Shard& one : cluster_.shards) {
      const absl::StatusOr<Shard::Visit> entered = one.Enter(generation_);
      if (!entered.ok()) continue;
      for (const auto& [table_id, table] : entered->holdings->tables) {
        std::vector<int64_t> ids;
        for (int64_t id = 0; id < kRows; ++id) {
          if (table->Select({&id, 1}).ok()) ids.push_back(id);
        }
        visit(table_id, table, ids);
      }
    }
  }

  bool Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(writing_) {
    const int64_t step = sequence_;
    size_t reached = 0;
    ForEachRow([&](uint64_t /*table_id*/, const auto& table, std::span<const int64_t> ids) {
      const float gradient = -1;
      const std::vector rows(ids.size(), reinterpret_cast<const std::byte*>(&gradient));
      RowUpdate update({table, {9, static_cast<uint64_t>(step)}, Must(table->Select(ids)), rows},
                       step, 1);
      EXPECT_OK(update.Reserve());
      update.Apply();
      reached += ids.size();
    });
    return reached == 2 * kRows;
  }

  const FakeCluster::Network network_;
  std::atomic<bool> is_set_up_ = false;
  uint64_t generation_ = 0;
  Mutex writing_;
  int64_t sequence_ ABSL_GUARDED_BY(writing_) = 0;
  FakeCluster cluster_;
};

enum class Fate { kRequestLost, kReplyLost, kRepeated, kRepeatedAfterTheNext, kRepeatedAtTheEnd };

// Returns whether there was such a message.
bool ReplaceWithOneFault(Message kind, int number, Fate fate) {
  Mutex mutex;  // Guards the next two.
  int count = 0;
  Delivery late;
  Trained trained([&](Message message, size_t /*to*/, const Delivery& delivery) {
    if (message == Message::kShip || message == Message::kActivate) trained.Write();
    MutexLock lock(mutex);
    const bool chosen = message == kind && count++ == number;
    const Delivery earlier =
        fate == Fate::kRepeatedAfterTheNext && message == kind ? std::exchange(late, {}) : nullptr;
    if (chosen && fate >= Fate::kRepeatedAfterTheNext) late = delivery;
    lock.Unlock();
    absl::Status status = chosen && fate == Fate::kRequestLost ? absl::OkStatus() : delivery();
    if (earlier) earlier().IgnoreError();
    if (chosen && fate == Fate::kRepeated) return delivery();
    return chosen && fate <= Fate::kReplyLost ? absl::UnavailableError("lost") : status;
  });
  const Outcome outcome = trained.Replace();
  EXPECT_TRUE(outcome.done);
  EXPECT_OK(outcome.status);
  MutexLock lock(mutex);
  const Delivery last = late;
  const bool happened = count > number;
  lock.Unlock();
  if (last) last().IgnoreError();
  trained.ExpectEachWriteOnce();
  EXPECT_EQ(trained.shard(0).holdings(), nullptr);
  EXPECT_EQ(trained.shard(0).Report("").memory_used, 0);
  return happened;
}

TEST(Move, AnyMessageMayBeLostOrRepeated) {
  for (const Message kind :
       {Message::kDescribe, Message::kClaim, Message::kSync, Message::kShip, Message::kActivate}) {
    for (const Fate fate : {Fate::kRequestLost, Fate::kReplyLost, Fate::kRepeated,
                            Fate::kRepeatedAfterTheNext, Fate::kRepeatedAtTheEnd}) {
      int number = 0;
      for (bool happened = true; happened && !HasFailure(); ++number) {
        SCOPED_TRACE(testing::Message()
                     << "message " << number << " of kind " << static_cast<int>(kind) << ", fate "
                     << static_cast<int>(fate));
        happened = ReplaceWithOneFault(kind, number, fate);
      }
      ASSERT_GT(number, 1);
    }
  }
}

TEST(Move, IsAbandonedIfTheReceiverDiesAtAnyShipmentOfItsFirst) {
  for (const int last_shipment : {0, 1}) {  // The copy, and the one during the pause.
    std::atomic<int> shipments = 0;
    Trained trained([&](Message message, size_t to, const Delivery& delivery) {
      if (message == Message::kShip) ++shipments;
      return to == 2 && shipments > last_shipment ? absl::DataLossError("restarted") : delivery();
    });
    EXPECT_ERROR(trained.Replace().status, kFailedPrecondition, "shard:3", "nothing was lost");
    trained.ExpectEachWriteOnce();
    EXPECT_EQ(trained.shard(1).holdings()->catalog.layout.members.size(), 2);
  }
}

TEST(Move, ASenderThatHasGivenUpNeverServesThePartitionAgain) {
  std::atomic<bool> cut = true;
  std::atomic<int> activations = 0;
  Trained trained([&](Message message, size_t /*to*/, const Delivery& delivery) {
    absl::Status status = delivery();
    if (message != Message::kActivate || !cut) return status;
    ++activations;
    return absl::UnavailableError("lost");
  });
  while (activations == 0) ASSERT_FALSE(trained.Replace(7, After(absl::Milliseconds(50))).done);
  EXPECT_FALSE(trained.Replace(7, After(absl::Milliseconds(500))).done);  // Past its patience.
  trained.ExpectEachWriteOnce();
  cut = false;
  EXPECT_OK(trained.Replace(8).status);
  trained.ExpectEachWriteOnce();
}

std::vector<int> Counts(std::span<const uint32_t> owners, size_t shards) {
  std::vector<int> counts(shards);
  for (const uint32_t owner : owners) ++counts[owner];
  return counts;
}

TEST(RebalancePlan, MovesOnlyTheSurplusAndLeavesNoShardOverItsShare) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const size_t shards = 1 + random() % 8;
    std::vector<int64_t> weights(shards);
    for (int64_t& weight : weights) weight = static_cast<int64_t>(random() % 4) << 40;
    weights[random() % shards] = int64_t{1} << 40;
    std::vector<uint32_t> owners(32 << random() % 4);
    for (uint32_t& owner : owners) owner = random() % shards;

    const std::vector<int> before = Counts(owners, shards);
    const std::vector<PlannedMove> moves = PlanMoves(owners, weights);
    for (const PlannedMove& move : moves)
      ASSERT_EQ(std::exchange(owners[move.partition], move.to), move.from);
    const std::vector<int> after = Counts(owners, shards);
    const int64_t total = std::accumulate(weights.begin(), weights.end(), int64_t{0});
    size_t surplus = 0;
    for (size_t i = 0; i < shards; ++i) {
      surplus += std::max(before[i] - after[i], 0);
      ASSERT_EQ(after[i] == 0, weights[i] == 0);
      ASSERT_LE(after[i] * total,
                std::ssize(owners) * weights[i] + static_cast<int64_t>(shards) * weights[i]);
    }
    ASSERT_EQ(moves.size(), surplus);
    ASSERT_TRUE(PlanMoves(owners, weights).empty());
  }
}

}  // namespace
}  // namespace embank::test
