// Seeded random operations, on real shards and on a plain model.
#include <bit>
#include <cmath>
#include <random>

#include <absl/strings/str_cat.h>

#include "common/simd.h"
#include "tests/support/reference_table.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

constexpr int64_t kRows = 61;
constexpr int kOperations = 24;

// The arguments of one call.
struct Batch {
  Ids ids;
  Ids offsets;
  Floats weights;
  std::optional<Bags> bags;
  size_t rows = 0;
};

class RandomRun {
 public:
  RandomRun(const Client& client, const TableSpec& spec, bool exact_bags, Floats& history)
      : client_(client),
        table_(Must(client.CreateTable(spec, {.replace = true}))),
        model_(spec, AllRows(table_)),
        exact_bags_(exact_bags),
        history_(history),
        random_(*spec.seed) {}

  void Run() {
    for (int i = 0; i < kOperations && !testing::Test::HasFailure(); ++i) {
      SCOPED_TRACE(absl::StrCat("operation ", i));
      const size_t kind = Below(8);
      if (kind < 3) Lookup();
      if (kind == 3) Assign();
      if (kind > 3) Update(kind == 7 ? 2 : 1);
      CompareAllRows();
    }
    EXPECT_EQ(table_.step(), model_.step());
  }

 private:
  size_t Below(size_t limit) { return random_() % limit; }

  Floats Values(size_t count) {
    Floats values(count);
    for (float& value : values) value = static_cast<float>(Below(2'000'001)) * 1e-6F - 1;
    return values;
  }

  Batch MakeBatch(bool with_bags) {
    Batch batch;
    batch.ids.resize(Below(6) == 0 ? 0 : Below(70));
    const size_t range = Below(2) == 0 ? kRows : 5;
    for (int64_t& id : batch.ids) id = static_cast<int64_t>(Below(range));
    batch.rows = batch.ids.size();
    if (!with_bags) return batch;

    batch.rows = 1 + Below(Below(2) == 0 ? 3 : 40);  // Few large bags are pooled on the shards.
    batch.offsets = {0};
    while (batch.offsets.size() < batch.rows) {
      batch.offsets.push_back(static_cast<int64_t>(Below(batch.ids.size() + 1)));
    }
    std::sort(batch.offsets.begin(), batch.offsets.end());
    const bool last_offset = Below(2) == 0;
    if (last_offset) batch.offsets.push_back(std::ssize(batch.ids));
    const size_t form = Below(3);
    if (form == 2) batch.weights = Values(batch.ids.size());
    batch.bags = {batch.offsets, form == 0 ? BagMode::kMean : BagMode::kSum, batch.weights,
                  last_offset};
    return batch;
  }

  void Lookup() {
    const Batch batch = MakeBatch(Below(3) != 0);
    Floats out(batch.rows * table_.dim(), NAN);
    const absl::Span<float> span = absl::MakeSpan(out);
    if (!batch.bags) {
      ASSERT_OK(Below(2) == 0 ? table_.Lookup(batch.ids, span)
                              : table_.LookupAsync(batch.ids, span).Wait());
      ASSERT_EQ(out, model_.Lookup(batch.ids));
      return;
    }
    ASSERT_OK(Below(2) == 0 ? table_.LookupBags(batch.ids, *batch.bags, span)
                            : table_.LookupBagsAsync(batch.ids, *batch.bags, span).Wait());
    ASSERT_THAT(out, testing::Pointwise(testing::FloatNear(exact_bags_ ? 0 : 1e-4),
                                        model_.LookupBags(batch.ids, *batch.bags)));
    history_.insert(history_.end(), out.begin(), out.end());
  }

  void Assign() {
    const Batch batch = MakeBatch(false);
    const Floats values = Values(batch.rows * table_.dim());
    ASSERT_OK(Below(2) == 0 ? table_.Assign(batch.ids, values)
                            : table_.AssignAsync(batch.ids, values).Wait());
    model_.Assign(batch.ids, values);
  }

  // One step, from `uses` uses of the table.
  void Update(size_t uses) {
    const std::optional<double> lr = Below(3) == 0 ? std::optional(0.03) : std::nullopt;
    std::deque<Batch> batches;
    std::deque<Floats> gradients;
    std::vector<UpdateItem> items;
    Ids all_ids;
    Floats all_gradients;
    while (items.size() < uses) {
      const Batch& batch = batches.emplace_back(MakeBatch(Below(2) == 0));
      const Floats& g = gradients.emplace_back(Values(batch.rows * table_.dim()));
      items.push_back({table_, batch.ids, g, batch.bags, lr});
      const Floats spread = batch.bags ? model_.SpreadOverBags(batch.ids, *batch.bags, g) : g;
      all_ids.insert(all_ids.end(), batch.ids.begin(), batch.ids.end());
      all_gradients.insert(all_gradients.end(), spread.begin(), spread.end());
    }
    ASSERT_OK(Send(items, Below(2) == 0));
    model_.Update(all_ids, all_gradients, lr);
  }

  absl::Status Send(const std::vector<UpdateItem>& items, bool async) {
    if (items.size() > 1) {
      return async ? client_.UpdateManyAsync(items).Wait() : client_.UpdateMany(items);
    }
    const auto& [table, ids, g, bags, lr] = items[0];
    if (bags) {
      return async ? table.UpdateBagsAsync(ids, *bags, g, {lr}).Wait()
                   : table.UpdateBags(ids, *bags, g, {lr});
    }
    return async ? table.UpdateAsync(ids, g, {lr}).Wait() : table.Update(ids, g, {lr});
  }

  // A bfloat16 table must hold one of the two values around the model's, which then follows it.
  void CompareAllRows() {
    const Floats rows = AllRows(table_);
    const bool rounded = table_.spec().dtype == DType::kBFloat16;
    for (size_t i = 0; i < rows.size(); ++i) {
      const auto actual = std::bit_cast<uint32_t>(rows[i]);
      const auto exact = std::bit_cast<uint32_t>(model_.weights()[i]);
      const bool right =
          rounded ? actual == (exact & ~0xffffU) || actual == ((exact + 0xffff) & ~0xffffU)
                  : actual == exact;
      if (!right) FAIL() << "value " << i << " is " << rows[i] << ", not " << model_.weights()[i];
    }
    model_.weights() = rows;
    history_.insert(history_.end(), rows.begin(), rows.end());
  }

  const Client client_;
  const Table table_;
  ReferenceTable model_;
  const bool exact_bags_;
  Floats& history_;
  std::mt19937_64 random_;
};

// Every value that every kind of table held after every operation, and every pooled bag.
Floats History(int shards, const Words& flags, bool pool_on_shards,
               Transport transport = Transport::kAuto) {
  const TestCluster cluster(shards, flags);
  const Client client = cluster.Connect({.pool_on_shards = pool_on_shards, .transport = transport});
  EXPECT_THAT(client.transports(), testing::Each(transport == Transport::kAuto ? "shm" : "grpc"));
  const std::array<Initializer, 3> initializers = {Normal{0.5}, Uniform{-1, 2}, Constant{0.3}};
  const std::array<Optimizer, 4> optimizers = {
      SGD{.lr = 0.01}, Adagrad{.lr = 0.1, .initial_accumulator_value = 0.5},
      RowWiseAdagrad{.lr = 0.1}, SparseAdam{.lr = 0.02, .weight_decay = 0.1}};
  Floats history;
  uint64_t seed = 0;
  for (const int64_t dim : {1, 3, 20, 64, 1000}) {
    for (const Optimizer& optimizer : optimizers) {
      for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
        SCOPED_TRACE(absl::StrCat("seed ", ++seed, ", dim ", dim));
        const TableSpec spec{"t", kRows, dim, dtype, initializers[seed % 3], optimizer, seed};
        RandomRun(client, spec, !pool_on_shards, history).Run();
      }
    }
  }
  return history;
}

bool SameBits(const Floats& a, const Floats& b) {
  return a.size() == b.size() && memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

TEST(Model, MatchesWithTheSameBitsOnAnyNumberOfShards) {
  const Floats one = History(1, {}, false);
  for (const int shards : {2, 3, 5}) {
    EXPECT_TRUE(SameBits(History(shards, {}, false), one)) << shards << " shards";
  }
}

TEST(Model, MatchesWithTheSameBitsOnEitherTransport) {
  for (const bool pool_on_shards : {false, true}) {
    EXPECT_TRUE(
        SameBits(History(2, {}, pool_on_shards, Transport::kGrpc), History(2, {}, pool_on_shards)));
  }
}

TEST(Model, MatchesWithTheSameBitsOnEverySimdTarget) {
  const std::array best = {History(2, {}, false), History(2, {}, true)};
  const Words targets = SimdTargets();
  for (const std::string& target : targets) {
    ASSERT_OK(UseSimdTarget(target));
    ASSERT_EQ(ActiveSimdTarget(), target);
    for (const bool pool_on_shards : {false, true}) {
      EXPECT_TRUE(SameBits(History(2, {"--simd", target}, pool_on_shards), best[pool_on_shards]))
          << target;
    }
  }
  ASSERT_OK(UseSimdTarget(targets.front()));
}

TEST(Model, MatchesWithTheSameBitsOnAnyNumberOfPartitions) {
  EXPECT_TRUE(SameBits(History(3, {"--partitions", "4"}, false),
                       History(2, {"--partitions", "16384"}, false)));
}

}  // namespace
}  // namespace embank::test
