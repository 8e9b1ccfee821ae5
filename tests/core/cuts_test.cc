// Snapshots and tracked changes, on one table, beside a map that is copied at each cut.
#include "server/cuts/cuts.h"

#include <bit>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "common/model/spec.h"
#include "server/writes/removals.h"
#include "server/writes/row_write.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

using StoredValues = std::map<int64_t, float>;

// A table of one column in two partitions, with several buckets in each.
class CutTable {
 public:
  static constexpr int64_t kRows = 6000;

  CutTable(bool grow, int64_t spare_bytes, absl::Duration life = absl::Hours(1))
      : budget_((grow ? 0 : kRows * 4) + spare_bytes), cuts_(memory(), life) {
    table_ =
        Must(StoredTable::Allocate({"t", kRows, 1, DType::kFloat32, Constant{0}, SGD{1}, 0, grow},
                                   Partitioner(2), std::vector<uint32_t>{0, 1}, memory()));
    std::vector<int64_t> all(grow ? kRows * 2 / 3 : kRows);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_OK(Assign(all));
  }

  Cuts& cuts() { return cuts_; }
  MemoryBudget& budget() { return budget_; }
  StoredTable& table() { return *table_; }
  const StoredValues& model() const { return model_; }

  std::shared_ptr<TableCut> Take(uint64_t cut, uint64_t follower = 0) {
    EXPECT_OK(cuts_.Take(cut, {&table_, 1}, follower));
    return Must(cuts_.Find(cut, *table_));
  }

  // Each write has a step of its own, which is also the value that it assigns.
  absl::Status Assign(const std::vector<int64_t>& ids) {
    const auto value = static_cast<float>(++step_);
    const std::vector rows(ids.size(), reinterpret_cast<const std::byte*>(&value));
    RowAssignment change({table_, NextId(), Must(table_->Select(ids)), rows}, step_);
    const absl::Status status = Run(change);
    for (const int64_t id : ids) {
      if (status.ok()) model_[id] = value;
    }
    return status;
  }

  absl::Status Delete(const std::vector<int64_t>& ids) {
    Deletion change(table_, NextId(), Must(table_->Select(ids)));
    const absl::Status status = Run(change);
    for (const int64_t id : ids) {
      if (status.ok()) model_.erase(id);
    }
    return status;
  }

  absl::Status Evict(int64_t idle_steps) {
    Eviction change(table_, NextId(), {0, 1}, step_, idle_steps);
    const absl::Status status = Run(change);
    std::erase_if(model_, [&](const auto& row) {
      return status.ok() && step_ - static_cast<int64_t>(row.second) >= idle_steps;
    });
    table_->Compact(std::vector<uint32_t>{0, 1});
    return status;
  }

  // Reads a cut `most` rows at a time, releasing them, and calls `between` after each time.
  StoredValues Read(
      TableCut& cut, size_t most, const ChangesIn* changes = nullptr,
      const std::function<void()>& between = [] {}) {
    StoredValues found;
    const size_t floats = WholeRecordBytes(table_->spec()) / sizeof(float);
    std::vector<float> records(most * floats);
    for (uint32_t partition = 0; partition < 2; ++partition) {
      for (std::optional<uint64_t> cursor = 0; cursor; between()) {
        std::vector<int64_t> ids;
        cursor = Must(cut.snapshot.List(partition, *cursor, most, changes, ids,
                                        reinterpret_cast<std::byte*>(records.data())));
        for (size_t i = 0; i < ids.size(); ++i) {
          EXPECT_TRUE(found.emplace(ids[i], records[i * floats]).second) << ids[i] << " twice";
          if (floats == 1) continue;
          EXPECT_EQ(std::bit_cast<uint32_t>(records[i * floats + 1]), records[i * floats]);
        }
        if (cursor != 0) cut.snapshot.Release(partition, {0, cursor.value_or(0) - 1});
      }
    }
    return found;
  }

 private:
  TableMemory memory() {
    return {HostDevice(), budget_, [] { return int64_t{1} << 36; }};
  }
  WriteId NextId() { return {1, ++sequence_, 1}; }

  static absl::Status Run(Change& change) {
    absl::Status status = change.Reserve();
    if (status.ok()) change.Apply();
    return status;
  }

  MemoryBudget budget_;
  std::shared_ptr<StoredTable> table_;
  Cuts cuts_;
  StoredValues model_;
  int64_t step_ = 0;
  uint64_t sequence_ = 0;
};

void ChangeAtRandom(CutTable& table, std::minstd_rand& random) {
  std::set<int64_t> distinct;
  for (size_t count = random() % 60; distinct.size() < count;)
    distinct.insert(static_cast<int64_t>(random() % CutTable::kRows));
  const std::vector<int64_t> ids(distinct.begin(), distinct.end());
  const auto choice = table.table().spec().grow ? random() % 40 : 39;
  EXPECT_OK(choice == 0 ? table.Evict(60) : choice < 10 ? table.Delete(ids) : table.Assign(ids));
}

class CutsOfATable : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Growing, CutsOfATable, testing::Bool());

TEST_P(CutsOfATable, EachReadsAsItsMomentWhateverIsWrittenMeanwhile) {
  CutTable table(GetParam(), 8 << 20);
  std::minstd_rand random(1);
  const auto change = [&] { ChangeAtRandom(table, random); };
  for (uint64_t cut = 1; cut < 7; cut += 2) {
    const StoredValues first_rows = table.model();
    const auto first = table.Take(cut);
    for (int i = 0; i < 5; ++i) change();
    const StoredValues second_rows = table.model();
    const auto second = table.Take(cut + 1);
    EXPECT_EQ(second->stored_rows, std::ssize(second_rows));
    EXPECT_EQ(table.Read(*second, 1500, nullptr, change), second_rows);
    EXPECT_EQ(table.Read(*first, 130, nullptr, change), first_rows);
    table.cuts().End(cut);
    table.cuts().End(cut + 1);
  }
  EXPECT_EQ(table.budget().borrowed(), 0);
}

TEST_P(CutsOfATable, ChangesTurnOneCutsRowsIntoTheNextsThoughSavesFailInBetween) {
  CutTable table(GetParam(), 8 << 20);
  std::minstd_rand random(2);
  const auto change = [&] { ChangeAtRandom(table, random); };
  StoredValues copy = table.model();
  table.Take(1, 7);
  for (uint64_t cut = 2, since = 1; cut < 30; ++cut) {
    table.cuts().End(cut - 1);
    for (int i = 0; i < 3; ++i) change();
    const StoredValues expected = table.model();
    const auto taken = table.Take(cut, 7);
    change();
    if (random() % 3 == 0) continue;

    const ChangesIn changes = Must(taken->ChangesSince(since));
    std::vector<int64_t> removed;
    for (uint32_t partition = 0; partition < 2; ++partition) {
      for (std::optional<uint64_t> cursor = 0; cursor;)
        cursor = changes.ListRemoved(partition, *cursor, 7, removed);
    }
    for (const int64_t id : removed) copy.erase(id);
    const StoredValues written = table.Read(*taken, 50, &changes, change);
    if (!GetParam()) {
      for (const auto& [id, value] : written)
        EXPECT_NE(copy.at(id), value) << id << " is unchanged";
    }
    for (const auto& [id, value] : written) copy[id] = value;
    ASSERT_EQ(copy, expected) << "at cut " << cut;
    table.cuts().Commit(since = cut);
  }
}

TEST_P(CutsOfATable, AShardDoesNotVouchForChangesAcrossAMoveOrBeforeACommit) {
  CutTable table(GetParam(), 8 << 20);
  table.Take(1, 7);
  EXPECT_OK(table.Take(2, 7)->ChangesSince(1));
  table.cuts().Commit(2);
  EXPECT_ERROR(table.Take(3, 7)->ChangesSince(1), kInvalidArgument, "not tracked");
  EXPECT_ERROR(table.Take(4, 8)->ChangesSince(3), kInvalidArgument, "not tracked");
  table.table().SetCounted(1, false);
  table.table().SetCounted(1, true);
  EXPECT_ERROR(table.Take(5, 7)->ChangesSince(3), kInvalidArgument, "not tracked");
  EXPECT_OK(table.Take(6, 7)->ChangesSince(5));
}

TEST(CutsWithoutRoom, AWriteIsHeldUntilItsRowsAreReleasedAndChangesAreNotVouchedFor) {
  CutTable table(false, 0);
  const StoredValues expected = table.model();
  const auto cut = table.Take(1, 7);
  EXPECT_ERROR(table.Assign({5}), kFailedPrecondition, "no memory to spare");
  EXPECT_EQ(table.Read(*cut, 1000), expected);
  EXPECT_TRUE(Must(table.cuts().Renew(1, true)).holds_writes);
  EXPECT_OK(table.Assign({5}));
  EXPECT_ERROR(table.Take(2, 7)->ChangesSince(1), kInvalidArgument, "not tracked");
}

TEST(CutsThatEnd, OneWhoseReaderStandsStillWhileWritesWaitEndsAndCannotBeTakenAgain) {
  CutTable table(false, 0, absl::Milliseconds(100));
  table.Take(1);
  const Deadline deadline = After(absl::Seconds(20));
  while (!table.Assign({5}).ok() && Clock::now() < deadline) {
    table.cuts().Renew(1, false).IgnoreError();
    std::this_thread::yield();
  }
  EXPECT_ERROR(table.cuts().Find(1, table.table()), kDeadlineExceeded, "save again");
  EXPECT_ERROR(table.cuts().Take(1, {}, 0), kDeadlineExceeded, "save again");
}

TEST(CutsThatEnd, OneWhoseReaderIsSilentEnds) {
  CutTable table(true, 8 << 20, absl::Milliseconds(200));
  table.Take(1);
  EXPECT_OK(table.Assign({5}));
  const Deadline deadline = After(absl::Seconds(20));
  while (table.budget().borrowed() > 0 && Clock::now() < deadline) std::this_thread::yield();
  EXPECT_EQ(table.budget().borrowed(), 0);
  EXPECT_TRUE(table.cuts().empty());
}

}  // namespace
}  // namespace embank::test
