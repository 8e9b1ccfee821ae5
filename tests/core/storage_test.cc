// The storage core on both devices, without gRPC, so that ThreadSanitizer can check it.
#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "server/storage/table_builder.h"
#include "server/writes/removals.h"
#include "server/writes/row_write.h"
#include "tests/standin/cuda_runtime.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;
using testing::Each;

constexpr int64_t kPlenty = int64_t{1} << 36;

Ids Range(int64_t begin, int64_t end) {
  Ids ids(end - begin);
  std::iota(ids.begin(), ids.end(), begin);
  return ids;
}

TableSpec Spec(int64_t rows, int64_t dim, bool grow = false) {
  return {"t", rows, dim, DType::kFloat32, Constant{0}, SGD{1}, 0, grow};
}

// One shard's memory and one table in it, whose rows count the updates that have named them.
class Store {
 public:
  explicit Store(bool on_gpu, int64_t limit = kPlenty)
      : gpu_(on_gpu ? OpenGpu(0).device : nullptr), budget(limit) {}

  absl::Status Create(const TableSpec& spec, uint32_t partitions = 16) {
    table.reset();
    TableBuilder builder(spec, DealPartitions(1, {{"here:1", 1}}, 0, partitions), 0,
                         {gpu_ ? *gpu_ : HostDevice(), budget, [this] { return available(); }});
    const Outcome outcome = builder.Wait(After(absl::Minutes(1)));
    table = builder.table();
    return outcome.status;
  }

  absl::Status AddOne(const Ids& ids, int64_t step = 1) {
    return AddOne(ids, {1, ++sequence_}, step);
  }

  absl::Status AddOne(const Ids& ids, WriteId id, int64_t step = 1) const {
    const Floats minus_one(table->spec().dim, -1);
    RowUpdate update(Batch(ids, id, minus_one.data()), step, 1);
    absl::Status status = update.Reserve();
    if (status.ok()) update.Apply();
    return status;
  }

  // It has the same row for each ID.
  RowBatch Batch(const Ids& ids, WriteId id, const float* row) const {
    return {table, id, Must(table->Select(ids)),
            std::vector(ids.size(), reinterpret_cast<const std::byte*>(row))};
  }

  int64_t Delete(const Ids& ids) { return Delete(ids, {1, ++sequence_}); }

  int64_t Delete(const Ids& ids, WriteId id) const {
    return Deletion(table, id, Must(table->Select(ids))).Apply();
  }

  int64_t Evict(int64_t step, int64_t idle_steps) {
    std::vector<uint32_t> all(table->partitioner().partitions());
    std::iota(all.begin(), all.end(), 0);
    const int64_t removed = Eviction(table, {2, ++sequence_}, all, step, idle_steps).Apply();
    table->Compact(all);
    return removed;
  }

  // Each row's one value.
  Floats Values(const Ids& ids) const {
    const int64_t dim = table->spec().dim;
    Floats rows(ids.size() * dim);
    table->Lookup(Must(table->Select(ids)), reinterpret_cast<std::byte*>(rows.data()));
    Floats values;
    for (auto row = rows.begin(); row != rows.end(); row += dim) {
      if (std::count(row, row + dim, *row) != dim) ADD_FAILURE() << "a torn row";
      values.push_back(*row);
    }
    return values;
  }

 private:
  std::unique_ptr<Device> gpu_;
  std::atomic<uint64_t> sequence_ = 0;

 public:
  MemoryBudget budget;
  AvailableMemory available = [] { return kPlenty; };
  std::shared_ptr<StoredTable> table;
};

// Whether it is on a GPU, and whether it grows.
class Storage : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  // Enough bytes for the helper threads to join in.
  Storage() { EXPECT_OK(store_.Create(Spec(100, 2000, std::get<1>(GetParam())))); }

  Store store_{std::get<0>(GetParam())};
  const Ids all_ = Range(0, 100);
};

INSTANTIATE_TEST_SUITE_P(On, Storage, testing::Combine(testing::Bool(), testing::Bool()),
                         [](const auto& info) {
                           return std::string(std::get<0>(info.param) ? "Gpu" : "Cpu") +
                                  (std::get<1>(info.param) ? "Growing" : "Dense");
                         });

TEST_P(Storage, ConcurrentWritersAndTheirRepeatsApplyEachWriteOnce) {
  constexpr int kWrites = 12;
  std::vector<std::jthread> threads;
  for (uint64_t thread = 0; thread < 8; ++thread) {
    // Two threads race to deliver each writer's writes, as a retry races its original.
    threads.emplace_back([this, writer = 1 + thread / 2] {
      for (uint64_t sequence = 1; sequence <= kWrites; ++sequence) {
        EXPECT_OK(store_.AddOne(all_, WriteId{writer, sequence}));
        EXPECT_THAT(store_.Values(all_), Each(testing::Ge(sequence)));
      }
    });
  }
  threads.clear();
  EXPECT_THAT(store_.Values(all_), Each(4 * kWrites));
  EXPECT_EQ(store_.table->stored_rows(), 100);
}

TEST_P(Storage, MarksAreKeptByPartition) {
  ASSERT_OK(store_.AddOne({0}, WriteId{1, 1}));
  ASSERT_OK(store_.AddOne({0, 1}, WriteId{1, 1}));  // Consecutive IDs are in different partitions.
  EXPECT_THAT(store_.Values({0, 1}), Each(1));
}

TEST_P(Storage, TheBudgetCountsRowsAndMarksAndGetsThemBack) {
  EXPECT_EQ(store_.budget.used(), store_.table->spec().grow ? 0 : 100 * 2000 * 4);
  ASSERT_OK(store_.AddOne(all_));
  EXPECT_GT(store_.budget.used(), 100 * 2000 * 4);
  EXPECT_EQ(store_.budget.used(), store_.table->memory_used());
  store_.table.reset();
  EXPECT_EQ(store_.budget.used(), 0);
}

// Whether it is on a GPU.
using Growing = testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(On, Growing, testing::Bool(),
                         [](const auto& info) { return info.param ? "Gpu" : "Cpu"; });

TEST_P(Growing, HoldsWhatAMapWouldThroughGrowthRemovalAndPacking) {
  Store store(GetParam(), 4 << 20);
  ASSERT_OK(store.Create(Spec(kAnyKey, 3, true), 2));
  std::map<int64_t, std::pair<float, int64_t>> model;  // Each key's count and last step.
  std::mt19937_64 random(1);
  const Ids all = Range(-10'000, 10'000);
  for (int64_t step = 1; step <= 60; ++step) {
    Ids ids;
    std::sample(all.begin(), all.end(), std::back_inserter(ids), random() % 4000, random);
    if (step % 7 == 0) {
      const auto idle = static_cast<int64_t>(random() % 8);
      ASSERT_EQ(store.Evict(step, idle), std::erase_if(model, [&](const auto& row) {
                  return step - row.second.second >= idle;
                }));
    } else if (step % 3 == 0) {
      ASSERT_EQ(store.Delete(ids), std::count_if(ids.begin(), ids.end(),
                                                 [&](int64_t id) { return model.erase(id) == 1; }));
    } else {
      ASSERT_OK(store.AddOne(ids, step));
      for (int64_t id : ids) model[id] = {model[id].first + 1, step};
    }
    Floats expected(all.size());
    for (const auto& [id, row] : model) expected[id - all[0]] = row.first;
    ASSERT_EQ(store.Values(all), expected) << "step " << step;
    ASSERT_EQ(store.table->stored_rows(), model.size());
  }
}

TEST_P(Growing, AScanMeetsEachRowThatStaysOnceWhileOthersComeAndGo) {
  Store store(GetParam());
  ASSERT_OK(store.Create(Spec(kAnyKey, 1, true), 4));
  ASSERT_OK(store.AddOne(Range(0, 3000)));
  Ids met;
  Floats rows(37);
  int64_t next = -1'000'000;
  for (std::optional<ScanPlace> place = ScanPlace(); place; next += 200) {
    Ids ids;
    place = store.table->Scan(*place, rows.size(), ids, reinterpret_cast<std::byte*>(rows.data()));
    std::copy_if(ids.begin(), ids.end(), std::back_inserter(met),
                 [](int64_t id) { return id >= 0; });
    ASSERT_OK(store.AddOne(Range(next, next + 200)));
    store.Delete(Range(next - 4000, next - 3800));
  }
  std::sort(met.begin(), met.end());
  EXPECT_EQ(met, Range(0, 3000));
}

TEST_P(Growing, RemovingAndPackingUnderWritersLosesNoLiveRow) {
  Store store(GetParam(), 8 << 20);
  ASSERT_OK(store.Create(Spec(kAnyKey, 16, true)));
  std::jthread evictor([&](const std::stop_token& stop) {
    for (uint64_t sequence = 1; !stop.stop_requested(); ++sequence) {
      EXPECT_OK(store.AddOne(Range(-6000, 0), WriteId{3, sequence}, 1));
      EXPECT_EQ(store.Delete(Range(-6000, 0), {4, sequence}), 6000);
      store.Evict(100, 50);
    }
  });
  for (int64_t i = 0; i < 60; ++i) ASSERT_OK(store.AddOne(Range(0, 100 * (i + 1)), 100));
  evictor = {};
  const Floats values = store.Values(Range(0, 6000));
  for (int id = 0; id < 6000; ++id) ASSERT_EQ(values[id], 60 - id / 100) << id;
}

TEST_P(Growing, EvictionGivesMemoryBackToTheBudget) {
  Store store(GetParam(), 64 << 20);
  ASSERT_OK(store.Create(Spec(kAnyKey, 64, true)));
  ASSERT_OK(store.AddOne(Range(0, 100'000), 1));
  Ids scattered = Range(0, 1000);
  for (int64_t& id : scattered) id *= 100;
  ASSERT_OK(store.AddOne(scattered, 2));
  EXPECT_GT(store.budget.used(), 25'600'000);
  EXPECT_EQ(store.Evict(2, 1), 99'000);
  EXPECT_LT(store.budget.used(), 1'200'000);
  EXPECT_THAT(store.Values(scattered), Each(2));
}

TEST_P(Growing, AWriteFromAnIdleClientIsAsRecentAsTheTablesLastStep) {
  Store store(GetParam());
  ASSERT_OK(store.Create(Spec(100, 1, true)));
  ASSERT_OK(store.AddOne({1, 2}, 1));
  ASSERT_OK(store.AddOne({3}, 200));
  ASSERT_OK(store.AddOne({2, 4}, 2));
  EXPECT_EQ(store.Evict(200, 100), 1);
  EXPECT_EQ(store.Values({1, 2, 3, 4}), (Floats{0, 2, 1, 1}));
}

TEST_P(Growing, OtherWritersCannotTakeTheMemoryThatAWriteHasReserved) {
  Store store(GetParam(), 1 << 20);
  ASSERT_OK(store.Create(Spec(1'000'000, 1, true)));
  ASSERT_OK(store.AddOne(Range(900'000, 900'100), WriteId{7, 1}));
  const float minus_one = -1;
  RowUpdate update(store.Batch(Range(0, 10'000), {7, 2}, &minus_one), 1, 1);
  ASSERT_OK(update.Reserve());
  store.Evict(1, 100);
  for (int64_t next = 10'000; store.AddOne(Range(next, next + 100)).ok();) next += 100;
  update.Apply();
  EXPECT_THAT(store.Values(Range(0, 10'000)), Each(1));
}

TEST_P(Growing, AWriteAddsAgainTheRowsThatWereRemovedAfterItReserved) {
  Store store(GetParam());
  ASSERT_OK(store.Create(Spec(100, 1, true)));
  ASSERT_OK(store.AddOne(Range(0, 50)));
  const float minus_five = -5;
  RowUpdate update(store.Batch(Range(0, 51), {7, 1}, &minus_five), 2, 1);
  ASSERT_OK(update.Reserve());
  ASSERT_EQ(store.Delete(Range(0, 50)), 50);
  update.Apply();
  EXPECT_THAT(store.Values(Range(0, 51)), Each(5));
  EXPECT_EQ(store.table->stored_rows(), 51);
}

TEST(GrowingOnAGpu, ManySmallMapsStopBeforeTheMachineRunsOut) {
  Store store(true);
  ASSERT_OK(store.Create(Spec(100'000, 1, true), 256));
  store.available = [] { return TableMemory::kSpareBytes; };
  EXPECT_ERROR(store.AddOne(Range(0, 100'000)), kResourceExhausted, "its index", "cgroup");
}

TEST(FairSharedMutex, ReadersThatAlwaysOverlapDoNotHoldOffAWriter) {
  FairSharedMutex mutex;
  std::atomic<bool> written = false;
  std::atomic<int> reads = 0;
  std::vector<std::jthread> readers(8);
  for (std::jthread& reader : readers) {
    reader = std::jthread([&] {
      while (!written && ++reads < 5000) {
        ReaderLock lock(mutex);
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    });
  }
  while (reads < 16) std::this_thread::yield();
  MutexLock lock(mutex);
  EXPECT_LT(reads, 5000);
  written = true;
}

TEST(GrowingOnTheHost, StopsBeforeTheMachineRunsOut) {
  Store store(false);
  ASSERT_OK(store.Create(Spec(kAnyKey, 64, true)));
  store.available = [] { return 1 << 20; };
  EXPECT_ERROR(store.AddOne({1}), kResourceExhausted, "machine or cgroup has only 1 MiB left");
  EXPECT_EQ(store.budget.used(), 0);
}

TEST(Gpu, AnAllocationThatFailsAtAnyPointChangesNothingAndLeaksNothing) {
  int64_t point = 0;
  for (bool refused = true; refused; ++point) {
    SCOPED_TRACE(point);
    standin::FailAllocationAfter(point);
    refused = OpenGpu(0).refusal.find("out of memory") != std::string::npos;
    ASSERT_EQ(standin::Count().live_objects, 0);
  }
  EXPECT_GT(point, 9);

  for (const bool grow : {false, true}) {
    bool refused = true;
    for (point = 0; refused; ++point) {
      SCOPED_TRACE(point);
      standin::FailAllocationAfter(-1);
      Store store(true, 16 << 20);
      standin::FailAllocationAfter(point);
      absl::Status status = store.Create(Spec(8000, 64, grow));
      if (status.ok()) status = store.AddOne(Range(0, 8000));
      refused = !status.ok();
      if (refused) {
        ASSERT_TRUE(FailsWith(status, absl::StatusCode::kResourceExhausted,
                              {"cuda:0 refused", "of 16384 MiB free"}));
        ASSERT_EQ(store.table ? store.table->stored_rows() : store.budget.used(), 0);
        ASSERT_OK(grow ? absl::OkStatus() : store.Create(Spec(8000, 64)));
        ASSERT_OK(store.AddOne(Range(0, 8000)));
      }
      ASSERT_THAT(store.Values(Range(0, 8000)), Each(1));
    }
    EXPECT_GT(point, grow ? 8 : 1);
    EXPECT_EQ(standin::Count().live_objects, 0);
  }
  standin::FailAllocationAfter(-1);
}

TEST(Gpu, ARequestAllocatesNothingAndItsLaunchesDoNotGrowWithPartitions) {
  Store store(true);
  const int64_t idle_bytes = standin::Count().device_bytes;
  EXPECT_LT(idle_bytes, 25 << 20);  // The manual gives 24 MiB for the staging buffers.
  for (const uint32_t partitions : {1, 256, 4096}) {
    ASSERT_OK(store.Create(Spec(8192, 16), partitions));
    EXPECT_EQ(standin::Count().device_bytes - idle_bytes, 8192 * 16 * 4);
    const standin::Counts before = standin::Count();
    ASSERT_OK(store.AddOne(Range(0, 8192)));
    EXPECT_THAT(store.Values(Range(0, 8192)), Each(1));
    EXPECT_EQ(standin::Count().launches - before.launches, 2);
    EXPECT_EQ(standin::Count().allocations, before.allocations);
  }
  store.table.reset();
  EXPECT_EQ(standin::Count().device_bytes, idle_bytes);
}

TEST(Gpu, AFailureIsFinal) {
  const std::unique_ptr<Device> gpu = OpenGpu(0).device;
  std::string refusal;
  standin::SetBroken(true);
  EXPECT_EQ(gpu->Allocate(16, refusal), nullptr);
  standin::SetBroken(false);
  EXPECT_EQ(gpu->Allocate(16, refusal), nullptr);
  EXPECT_THAT(gpu->failure(), testing::HasSubstr("ECC"));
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
  Store store(false);
  std::atomic<int> checks = 0;
  store.available = [&] { return ++checks < 3 ? kPlenty : 1 << 20; };
  EXPECT_ERROR(store.Create(Spec(400'000, 128)), kResourceExhausted, "195.3 MiB on shard here:1",
               "only 1 MiB left");
  EXPECT_EQ(store.table, nullptr);
  EXPECT_EQ(store.budget.used(), 0);
}

}  // namespace
}  // namespace embank::test
