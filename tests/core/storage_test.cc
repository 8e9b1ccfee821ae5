// The storage core, without gRPC, so that ThreadSanitizer can check it.
#include <algorithm>
#include <numeric>
#include <thread>

#include "common/buffer.h"
#include "server/storage/table_builder.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

constexpr int64_t kPlenty = int64_t{1} << 40;

const Layout& OneShard() {
  static const Layout layout = DealPartitions(1, {{"here:1", 1}}, 0, 16);
  return layout;
}

TableSpec Spec(int64_t rows, int64_t dim) {
  return {"t", rows, dim, DType::kFloat32, Constant{0}, SGD{1}, 0};
}

Outcome Finish(TableBuilder& builder) { return builder.Wait(After(absl::Minutes(1))); }

class Storage : public testing::Test {
 protected:
  static constexpr int64_t kRows = 100;
  static constexpr int64_t kDim = 2000;  // Enough bytes for the helper threads to join in.

  Storage() {
    TableBuilder builder(Spec(kRows, kDim), OneShard(), 0, budget_, [] { return kPlenty; });
    EXPECT_OK(Finish(builder).status);
    table_ = builder.table();
    std::iota(all_.begin(), all_.end(), 0);
  }

  void AddOne(const std::vector<int64_t>& ids, WriteId write) {
    const std::vector<const std::byte*> rows(ids.size(),
                                             std::as_bytes(std::span(minus_one_)).data());
    table_->Update(Must(table_->Select(ids)), rows, 1, 1, write);
  }

  // Each row's one value.
  std::vector<float> Values() {
    const Buffer buffer = AllocateBuffer(kRows * kDim * sizeof(float));
    table_->Lookup(Must(table_->Select(all_)), buffer.get());
    std::vector<float> values;
    for (const auto* row = reinterpret_cast<float*>(buffer.get()); values.size() < kRows;
         row += kDim) {
      EXPECT_EQ(std::count(row, row + kDim, *row), kDim) << "a torn row";
      values.push_back(*row);
    }
    return values;
  }

  MemoryBudget budget_{kPlenty};
  std::shared_ptr<StoredTable> table_;
  std::vector<int64_t> all_ = std::vector<int64_t>(kRows);
  const std::vector<float> minus_one_ = std::vector<float>(kDim, -1);
};

TEST_F(Storage, ConcurrentWritersAndTheirRepeatsApplyEachWriteOnce) {
  constexpr int kWrites = 30;
  std::vector<std::jthread> threads;
  for (uint64_t thread = 0; thread < 8; ++thread) {
    // Two threads race to deliver each writer's writes, as a retry races its original.
    threads.emplace_back([this, writer = 1 + thread / 2] {
      for (uint64_t sequence = 1; sequence <= kWrites; ++sequence) {
        AddOne(all_, {writer, sequence});
        EXPECT_THAT(Values(), testing::Each(testing::Ge(sequence)));
      }
    });
  }
  threads.clear();
  EXPECT_THAT(Values(), testing::Each(4 * kWrites));
}

TEST_F(Storage, MarksAreKeptByPartition) {
  AddOne({0}, {1, 1});
  AddOne({0, 1}, {1, 1});  // Consecutive IDs are in different partitions.
  EXPECT_EQ(Values()[0], 1);
  EXPECT_EQ(Values()[1], 1);
}

TEST_F(Storage, TheBudgetCountsRowsAndMarksAndGetsThemBack) {
  EXPECT_EQ(budget_.used(), kRows * kDim * 4);
  AddOne(all_, {1, 1});
  EXPECT_GT(budget_.used(), kRows * kDim * 4);
  table_.reset();
  EXPECT_EQ(budget_.used(), 0);
}

TEST(Budget, RacingReservationsNeverExceedTheLimit) {
  MemoryBudget budget(10'000);
  Reservation reservation(budget);
  std::atomic<int> granted = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      while (reservation.TryGrow(3)) ++granted;
    });
  }
  threads.clear();
  EXPECT_EQ(granted, 3333);
  EXPECT_EQ(budget.used(), 9999);
}

TEST(Builder, StopsWhenAnotherProcessTakesTheMemoryMidway) {
  MemoryBudget budget(kPlenty);
  std::atomic<int> checks = 0;
  {
    TableBuilder builder(Spec(400'000, 128), OneShard(), 0, budget,
                         [&] { return ++checks < 3 ? kPlenty : 1 << 20; });
    const Outcome outcome = Finish(builder);
    EXPECT_TRUE(outcome.done);
    EXPECT_ERROR(outcome.status, kResourceExhausted, "195.3 MiB on shard here:1",
                 "only 1 MiB left");
    EXPECT_EQ(builder.table(), nullptr);
  }
  EXPECT_EQ(budget.used(), 0);
}

}  // namespace
}  // namespace embank::test
