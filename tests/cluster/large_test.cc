// Large calls, large tables, and the memory they take.
#include <algorithm>
#include <cmath>

#include "server/storage/host_memory.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;

bool MachineHas(int64_t bytes) { return Must(ReadHostMemory()).available > bytes; }

using LargeCalls = testing::TestWithParam<Transport>;
INSTANTIATE_TEST_SUITE_P(On, LargeCalls, testing::ValuesIn(kEveryTransport),
                         [](const auto& info) { return NameOf(info.param); });

TEST_P(LargeCalls, A300MegabyteUpdateIsOneOptimizerStep) {
  constexpr int64_t kRows = 600'000;
  constexpr int64_t kDim = 128;
  const TestCluster cluster(2);
  const Table table = Must(cluster.Connect({.transport = GetParam()})
                               .CreateTable({.name = "t",
                                             .rows = kRows,
                                             .dim = kDim,
                                             .init = Constant{0},
                                             .optimizer = SparseAdam{.lr = 1}}));
  // Adam's first step is -lr times the gradient's sign. A piece sent as a second step would be 26%
  // shorter, and ID 0, which is at both ends, would move twice.
  Ids ids = Range(kRows);
  ids.push_back(0);
  Floats values(ids.size() * kDim);
  const auto sign = [&](size_t i) { return ids[i / kDim] % 3 == 0 ? 1.0F : -1.0F; };
  for (size_t i = 0; i < values.size(); ++i) values[i] = sign(i);
  ASSERT_GT(values.size() * sizeof(float), 300'000'000);
  ASSERT_OK(table.Update(ids, values));
  ASSERT_OK(table.Lookup(ids, absl::MakeSpan(values)));
  size_t wrong = 0;
  for (size_t i = 0; i < values.size(); ++i) wrong += std::abs(values[i] + sign(i)) < 1e-5 ? 0 : 1;
  EXPECT_EQ(wrong, 0);
  EXPECT_EQ(Must(cluster.Connect().OpenTable("t")).step(), 1);
}

TEST(Large, BagsThatSpanSeveralPiecesAreWhole) {
  constexpr int64_t kRows = 700'000;
  const TestCluster cluster(2);
  const Table table = Must(cluster.Connect().CreateTable(Counter("t", kRows, 8)));
  const Ids offsets = {0, 1, 600'000};
  ASSERT_OK(table.UpdateBags(Range(kRows), {offsets, BagMode::kSum}, Floats(24, -1)));
  for (const bool pool_on_shards : {true, false}) {
    const Table handle = Must(cluster.Connect({.pool_on_shards = pool_on_shards}).OpenTable("t"));
    Floats sums(24);
    ASSERT_OK(handle.LookupBags(Range(kRows), {offsets, BagMode::kSum}, absl::MakeSpan(sums)));
    EXPECT_THAT((Floats{sums[0], sums[8], sums[23]}), testing::ElementsAre(1, 599'999, 100'000));
  }
}

TEST(Large, OneShardHoldsMoreThan2To31Values) {
  if (!MachineHas(6'000'000'000)) GTEST_SKIP() << "needs 6 GB of free memory";
  constexpr int64_t kDim = 1024;
  constexpr int64_t kRows = (int64_t{1} << 31) / kDim + 40'000;
  const TestCluster cluster(1, {"--memory-limit", "5GB"});
  TableSpec spec = Counter("t", kRows, kDim);
  spec.dtype = DType::kBFloat16;
  const Table table = Must(cluster.Connect().CreateTable(spec));
  // The last 1,024 IDs reach the very end of the shard's memory. An offset that wrapped round would
  // land on another row, so all rows are checked, through one large bag.
  Ids last = Range(1024);
  for (int64_t& id : last) id += kRows - 1024;
  ASSERT_OK(table.Update(last, Floats(1024 * kDim, -1)));
  EXPECT_EQ(Rows(table, last), Floats(1024 * kDim, 1));
  Floats total(kDim);
  ASSERT_OK(table.LookupBags(Range(kRows), {{0}, BagMode::kSum}, absl::MakeSpan(total)));
  EXPECT_THAT(total, Each(1024));
}

struct Shape {
  int64_t rows;
  int64_t dim;
  DType dtype;
  int64_t row_bytes;  // With Adagrad's state.
};

TEST_P(LargeCalls, AShardsResidentMemoryIsCloseToItsRowsAndState) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer holds on to freed memory";
#endif
  TestCluster cluster(1);
  const Client client = cluster.Connect({.transport = GetParam()});
  for (const Shape& shape :
       {Shape{1'000'000, 64, DType::kFloat32, 512}, Shape{60'000'000, 1, DType::kFloat32, 8},
        Shape{80'000'000, 1, DType::kBFloat16, 6}}) {
    const Table table = Must(client.CreateTable(
        {.name = "t", .rows = shape.rows, .dim = shape.dim, .dtype = shape.dtype}));
    Floats values(1'000'000 * shape.dim);
    for (int i = 0; i < 2; ++i) {
      ASSERT_OK(table.Lookup(Range(1'000'000), absl::MakeSpan(values)));
      ASSERT_OK(table.Update(Range(1'000'000), values));
    }
    const int64_t bytes = shape.rows * shape.row_bytes;
    EXPECT_GT(cluster[0].ResidentBytes(), bytes);
    EXPECT_LT(cluster[0].ResidentBytes(), bytes + bytes / 20 + 100'000'000);
    RecordProperty("overhead_bytes_" + std::to_string(shape.row_bytes),
                   std::to_string(cluster[0].ResidentBytes() - bytes));
    ASSERT_OK(client.DropTable("t"));
    EXPECT_LT(cluster[0].ResidentBytes(), 100'000'000);
  }
}

}  // namespace
}  // namespace embank::test
