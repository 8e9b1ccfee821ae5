// The commit point, with writes that it applies at once and writes that it holds back.
#include "server/writes/committer.h"

#include <array>
#include <atomic>
#include <optional>
#include <thread>

#include "server/writes/removals.h"
#include "server/writes/row_write.h"
#include "tests/core/write_fixture.h"

namespace embank::test {
namespace {

using testing::ElementsAre;

// The table's rows 1 and 2 hold 10, written in step 1. Row 3 is not stored.
class CommitPoint : public testing::Test {
 protected:
  using Answer = std::optional<absl::StatusOr<std::vector<Effect>>>;

  CommitPoint() {
    const float ten = 10;
    RowAssignment(Batch({1, 2}, &ten), 1).Apply();
  }

  RowBatch Batch(const std::vector<int64_t>& ids, const void* row) {
    return {table_, NextId(), Must(table_->Select(ids)),
            std::vector(ids.size(), static_cast<const std::byte*>(row))};
  }

  WriteId NextId() { return {1, ++sequence_}; }
  std::vector<float> Rows() const { return ColumnOf(*table_, {1, 2, 3}); }

  void Commit(Committer& committer, std::unique_ptr<Change> change) {
    Write write{gate_.Enter()};
    write.changes.push_back(std::move(change));
    committer.Commit(std::move(write), [this](const auto& effects) { answer_ = effects; });
  }

  // Checks that nothing happens until another thread lets the change go on.
  Effect CommitLate(std::unique_ptr<Change> change) {
    Commit(holding_, std::move(change));
    EXPECT_FALSE(answer_.has_value());
    EXPECT_THAT(Rows(), ElementsAre(10, 10, 0));
    std::thread([this] { EXPECT_TRUE(held_.Release()); }).join();
    return Must(answer_.value()).at(0);
  }

  MemoryBudget budget_{64 << 20};
  const std::shared_ptr<StoredTable> table_ = MakeColumnTable(budget_);
  Gate gate_;
  HeldWrites held_;
  Committer holding_{held_.approver()};
  uint64_t sequence_ = 0;
  Answer answer_;
  const float three_ = 3;
};

TEST_F(CommitPoint, WithoutAnApproverAWriteIsAnsweredBeforeCommitReturns) {
  Committer committer;
  Commit(committer, std::make_unique<RowUpdate>(Batch({2, 3}, &three_), 7, 1));
  EXPECT_EQ(Must(answer_.value()).at(0).step, 7);
  EXPECT_THAT(Rows(), ElementsAre(10, 7, -3));
}

TEST_F(CommitPoint, HoldsBackAnUpdate) {
  EXPECT_EQ(CommitLate(std::make_unique<RowUpdate>(Batch({2, 3}, &three_), 7, 1)).step, 7);
  EXPECT_THAT(Rows(), ElementsAre(10, 7, -3));
}

TEST_F(CommitPoint, HoldsBackAnAssignment) {
  CommitLate(std::make_unique<RowAssignment>(Batch({2, 3}, &three_), 0));
  EXPECT_THAT(Rows(), ElementsAre(10, 3, 3));
}

TEST_F(CommitPoint, HoldsBackWholeRecords) {
  const struct {
    float weight = 3;
    uint32_t step = 50;
  } record;
  CommitLate(std::make_unique<RecordWrite>(Batch({2, 3}, &record)));
  EXPECT_THAT(Rows(), ElementsAre(10, 3, 3));
  EXPECT_EQ(Eviction(table_, NextId(), {0, 1, 2, 3}, 50, 1).Apply(), 1);  // Only row 1 is old.
}

TEST_F(CommitPoint, HoldsBackADeletion) {
  const Selection selection = Must(table_->Select(std::array<int64_t, 2>{2, 3}));
  EXPECT_EQ(CommitLate(std::make_unique<Deletion>(table_, NextId(), selection)).removed, 1);
  EXPECT_THAT(Rows(), ElementsAre(10, 0, 0));
}

TEST_F(CommitPoint, HoldsBackAnEviction) {
  const std::vector<uint32_t> all = {0, 1, 2, 3};
  EXPECT_EQ(CommitLate(std::make_unique<Eviction>(table_, NextId(), all, 9, 5)).removed, 2);
  EXPECT_THAT(Rows(), ElementsAre(0, 0, 0));
}

TEST_F(CommitPoint, ARepeatOfAWriteThatIsHeldBackIsNotAppliedTwice) {
  const RowBatch batch = Batch({2, 3}, &three_);
  Commit(holding_, std::make_unique<RowUpdate>(batch, 2, 1));
  Commit(holding_, std::make_unique<RowUpdate>(batch, 2, 1));
  ASSERT_TRUE(held_.Release() && held_.Release());
  EXPECT_THAT(Rows(), ElementsAre(10, 7, -3));
}

TEST_F(CommitPoint, AWriteThatIsNotApprovedChangesNothingAndGivesItsMemoryBack) {
  const std::shared_ptr<StoredTable> empty = MakeColumnTable(budget_);
  auto update = std::make_unique<RowUpdate>(RowBatch{empty,
                                                     NextId(),
                                                     Must(empty->Select(std::array<int64_t, 1>{5})),
                                                     {reinterpret_cast<const std::byte*>(&three_)}},
                                            1, 1);
  ASSERT_OK(update->Reserve());
  const int64_t reserved = empty->memory_used();
  Commit(holding_, std::move(update));
  ASSERT_TRUE(held_.Release(absl::UnavailableError("no backup")));
  EXPECT_ERROR(answer_.value(), kUnavailable, "no backup");
  EXPECT_EQ(empty->stored_rows(), 0);
  EXPECT_LT(empty->memory_used(), reserved);
}

TEST_F(CommitPoint, AMoveWaitsForAWriteThatIsHeldBack) {
  Commit(holding_, std::make_unique<RowUpdate>(Batch({2, 3}, &three_), 2, 1));
  std::atomic<bool> is_closing = false;
  const std::jthread move([&] {
    is_closing = true;
    const Gate::Closed closed(gate_);
    EXPECT_THAT(Rows(), ElementsAre(10, 7, -3));
  });
  while (!is_closing) std::this_thread::yield();
  std::thread([this] { EXPECT_TRUE(held_.Release()); }).join();
}

TEST(Gate, NoCallSeesHalfOfWhatMovesDoAndCallsDoNotHoldThemOff) {
  Gate gate;
  std::array<int, 2> halves = {0, 0};
  std::vector<std::jthread> calls(3);
  for (std::jthread& call : calls) {
    call = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const Gate::Pass pass = gate.Enter();
        const int first = halves[0];
        std::this_thread::yield();
        ASSERT_EQ(halves[1], first);
      }
    });
  }
  std::vector<std::jthread> moves(2);
  for (std::jthread& move : moves) {
    move = std::jthread([&] {
      for (int i = 0; i < 50; ++i) {
        const Gate::Closed closed(gate);
        ++halves[0];
        std::this_thread::yield();
        ++halves[1];
      }
    });
  }
  moves.clear();
  calls.clear();
  EXPECT_THAT(halves, ElementsAre(100, 100));
}

TEST(Gate, LetsShortCallsThroughWhileAMoveWaitsForALongOne) {
  Gate gate;
  Gate::Pass eviction = gate.EnterForLong();
  std::atomic<bool> has_closed = false;
  std::jthread move([&] {
    const Gate::Closed closed(gate);
    has_closed = true;
  });
  for (int i = 0; i < 20; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const Gate::Pass lookup = gate.Enter();
  }
  EXPECT_FALSE(has_closed);
  eviction.reset();
  move.join();
  EXPECT_TRUE(has_closed);
}

}  // namespace
}  // namespace embank::test
