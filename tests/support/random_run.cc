#include "tests/support/random_run.h"

#include <bit>
#include <cmath>
#include <map>
#include <random>

#include <absl/strings/str_cat.h>
#include <embank/cluster_status.h>

#include "tests/support/reference_table.h"

namespace embank::test {
namespace {

constexpr int64_t kRows = 61;
constexpr int kOperations = 24;

// The arguments of one call.
struct Batch {
  Ids ids;   // The model's.
  Ids keys;  // The table's.
  Ids offsets;
  Floats weights;
  std::optional<Bags> bags;
  size_t rows = 0;
};

// The table's ID for each of the model's rows.
Ids KeysOf(const TableSpec& spec) {
  Ids keys = Range(kRows);
  if (spec.rows != kAnyKey) return keys;
  for (int64_t& key : keys)
    key = static_cast<int64_t>(static_cast<uint64_t>(key) << (key % 2 == 0 ? 58 : 20));
  std::ranges::copy(Ids{0, -1, INT64_MIN, INT64_MAX}, keys.begin());
  keys[32] = 1;  // It would repeat the minimum.
  return keys;
}

class RandomRun {
 public:
  RandomRun(const Client& client, const TableSpec& spec, bool exact_bags, Floats& history)
      : client_(client),
        table_(Must(client.CreateTable(spec, {.replace = true}))),
        keys_(KeysOf(spec)),
        model_(spec, Rows(table_, keys_)),
        exact_bags_(exact_bags),
        history_(history),
        random_(*spec.seed) {}

  ReferenceTable& model() { return model_; }

  void Run(int operations = kOperations) {
    for (int i = 0; i < operations && !testing::Test::HasFailure(); ++i) {
      SCOPED_TRACE(absl::StrCat("operation ", i));
      const size_t kind = Below(table_.spec().grow ? 10 : 8);
      if (kind < 3) Lookup();
      if (kind == 3) Assign();
      if (kind > 3 && kind < 8) Update(kind == 7 ? 2 : 1);
      if (kind == 8) Delete();
      if (kind == 9) Evict();
      CompareAllRows();
    }
    EXPECT_EQ(table_.step(), model_.step());
    CompareStoredRows();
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
    batch.ids.resize(Below(6) == 0 ? 0 : Below(table_.spec().max_rows == 0 ? 70 : 25));
    const size_t range = Below(2) == 0 ? kRows : 5;
    for (int64_t& id : batch.ids) id = static_cast<int64_t>(Below(range));
    for (int64_t id : batch.ids) batch.keys.push_back(keys_[id]);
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
    // The larger outputs are written by the shards themselves.
    const size_t floats = batch.rows * table_.dim();
    const std::shared_ptr<float> memory = client_.AllocateOutput(floats);
    const absl::Span<float> out(memory.get(), floats);
    std::fill(out.begin(), out.end(), NAN);
    if (!batch.bags) {
      ASSERT_OK(Below(2) == 0 ? table_.Lookup(batch.keys, out)
                              : table_.LookupAsync(batch.keys, out).Wait());
      ASSERT_EQ(Floats(out.begin(), out.end()), model_.Lookup(batch.ids));
      return;
    }
    ASSERT_OK(Below(2) == 0 ? table_.LookupBags(batch.keys, *batch.bags, out)
                            : table_.LookupBagsAsync(batch.keys, *batch.bags, out).Wait());
    ASSERT_THAT(out, testing::Pointwise(testing::FloatNear(exact_bags_ ? 0 : 1e-4),
                                        model_.LookupBags(batch.ids, *batch.bags)));
    history_.insert(history_.end(), out.begin(), out.end());
  }

  void Assign() {
    const Batch batch = MakeBatch(false);
    const Floats values = Values(batch.rows * table_.dim());
    if (!model_.Takes(batch.ids)) {
      EXPECT_ERROR(table_.Assign(batch.keys, values), kInvalidArgument, "max_rows");
      return;
    }
    ASSERT_OK(Below(2) == 0 ? table_.Assign(batch.keys, values)
                            : table_.AssignAsync(batch.keys, values).Wait());
    model_.Assign(batch.ids, values);
  }

  void Delete() {
    const Batch batch = MakeBatch(false);
    ASSERT_EQ(Must(table_.Delete(batch.keys)), model_.Delete(batch.ids));
  }

  void Evict() {
    const auto idle_steps = static_cast<int64_t>(Below(4));
    ASSERT_EQ(Must(table_.Evict(idle_steps)), model_.Evict(idle_steps));
  }

  void CompareStoredRows() {
    std::multimap<int64_t, Floats> expected;
    for (int64_t id : table_.spec().grow ? model_.Written() : Range(kRows))
      expected.emplace(keys_[id], model_.Lookup({id}));
    std::multimap<int64_t, Floats> scanned;
    Scanner scanner = table_.Scan(1 + static_cast<int64_t>(Below(40)));
    for (StoredRows found; !(found = Must(scanner.Next())).ids.empty();) {
      for (auto row = found.rows.begin(); int64_t id : found.ids) {
        scanned.emplace(id, Floats(row, row + table_.dim()));
        row += table_.dim();
      }
    }
    EXPECT_EQ(scanned, expected);
    ASSERT_OK(table_.Refresh());
    EXPECT_EQ(table_.stored_rows(), expected.size());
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
      items.push_back({table_, batch.keys, g, batch.bags, lr});
      const Floats spread = batch.bags ? model_.SpreadOverBags(batch.ids, *batch.bags, g) : g;
      all_ids.insert(all_ids.end(), batch.ids.begin(), batch.ids.end());
      all_gradients.insert(all_gradients.end(), spread.begin(), spread.end());
    }
    if (!model_.Takes(all_ids)) {
      EXPECT_ERROR(Send(items, false), kInvalidArgument, "max_rows");
      return;
    }
    ASSERT_OK(Send(items, Below(2) == 0));
    model_.Update(all_ids, all_gradients, lr);
  }

  absl::Status Send(const std::vector<UpdateItem>& items, bool async) {
    if (items.size() > 1) {
      return async ? client_.UpdateManyAsync(items).Wait() : client_.UpdateMany(items);
    }
    const auto& [table, ids, g, bags, lr, beta1] = items[0];
    if (bags) {
      return async ? table.UpdateBagsAsync(ids, *bags, g, {lr}).Wait()
                   : table.UpdateBags(ids, *bags, g, {lr});
    }
    return async ? table.UpdateAsync(ids, g, {lr}).Wait() : table.Update(ids, g, {lr});
  }

  // A bfloat16 table must hold one of the two values around the model's, which then follows it.
  void CompareAllRows() {
    const Floats rows = Rows(table_, keys_);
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
  const Ids keys_;
  ReferenceTable model_;
  const bool exact_bags_;
  Floats& history_;
  std::mt19937_64 random_;
};

}  // namespace

Floats RunModel(const TestCluster& cluster, const ClientOptions& options) {
  const Client client = cluster.Connect(options);
  EXPECT_THAT(client.transports(), testing::Each(NameOf(options.transport)));
  const std::array<Initializer, 3> initializers = {Normal{0.5}, Uniform{-1, 2}, Constant{0.3}};
  const std::vector<Optimizer> optimizers = {
      SGD{.lr = 0.01},
      SGD{.lr = 0.01, .weight_decay = 0.3, .max_grad_norm = 2},
      Adagrad{.lr = 0.1, .weight_decay = 0.1},
      Adagrad{.lr = 0.1, .initial_accumulator_value = 0.5},
      RowWiseAdagrad{.lr = 0.1},
      RowWiseAdagrad{.lr = 0.1, .weight_decay = 0.2, .max_grad_norm = 3},
      SparseAdam{.lr = 0.02, .max_grad_norm = 1},
      SparseAdam{.lr = 0.02, .weight_decay = 0.1},
      RowWiseAdam{.lr = 0.02, .weight_decay = 0.1, .max_grad_norm = 4},
      RowWiseAdam{.lr = 0.02},
      FTRL{.lr = 0.1, .max_grad_norm = 2},
      FTRL{.lr = 0.1, .l1 = 0.5, .l2 = 0.1, .beta = 0.2}};
  Floats history;
  uint64_t seed = 0;
  size_t dims = 0;
  for (const int64_t dim : {1, 3, 20, 64, 1000}) {
    for (size_t i = dims++ % 2; i < optimizers.size(); i += 2) {  // One of each pair.
      const Optimizer& optimizer = optimizers[i];
      for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
        SCOPED_TRACE(absl::StrCat("seed ", ++seed, ", dim ", dim));
        TableSpec spec{"t", kRows, dim, dtype, initializers[seed % 3], optimizer, seed};
        RandomRun(client, spec, !options.pool_on_shards, history).Run();
        if (dim == 1000) continue;
        spec.grow = true;
        spec.rows = seed % 3 == 0 ? kRows : kAnyKey;
        SCOPED_TRACE("growing");
        RandomRun(client, spec, !options.pool_on_shards, history).Run();
      }
    }
  }
  return history;
}

Floats RunBoundedModel(const TestCluster& cluster, int64_t partitions) {
  const Client client = cluster.Connect({.pool_on_shards = false});
  Floats history;
  int64_t removed = 0;
  for (uint64_t seed = 1; seed <= 8; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    const TableSpec spec{.name = "t",
                         .rows = seed % 2 == 0 ? kRows : kAnyKey,
                         .dim = 3,
                         .seed = seed,
                         .grow = true,
                         .max_rows = static_cast<int64_t>(12 + 2 * seed)};
    RandomRun run(client, spec, true, history);
    run.model().SetPartitions(partitions, KeysOf(spec));
    run.Run(100);
    EXPECT_EQ(Must(GetClusterStatus(client.addresses())).tables[0].removed_rows,
              run.model().removed_rows());
    removed += run.model().removed_rows();
  }
  EXPECT_GT(removed, 100);
  return history;
}

bool SameBits(const Floats& a, const Floats& b) {
  return a.size() == b.size() && memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

}  // namespace embank::test
