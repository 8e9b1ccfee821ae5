// Values that come from outside embank: from tests/golden/golden.json, and from arithmetic.
#include <bit>
#include <cmath>
#include <fstream>
#include <limits>
#include <map>
#include <numeric>

#include <nlohmann/json.hpp>

#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::Each;
using testing::ElementsAre;

nlohmann::json Golden() { return nlohmann::json::parse(std::ifstream(EMBANK_GOLDEN)); }

Floats Pattern(int64_t salt, int64_t count) {
  Floats values;
  for (int64_t i = 0; i < count; ++i) {
    values.push_back(static_cast<float>((i * 37 + salt * 101 + i * i % 13) % 256 - 128) / 128);
  }
  return values;
}

double Mean(const Floats& values, int power = 1) {
  double sum = 0;
  for (float value : values) sum += std::pow(value, power);
  return sum / static_cast<double>(values.size());
}

class Numbers : public testing::Test {
 protected:
  Table Create(TableSpec spec) {
    if (spec.name.empty()) spec.name = "t";
    return Must(client_.CreateTable(spec, {.replace = true}));
  }

  TestCluster cluster_{2};
  Client client_ = cluster_.Connect();
};

TEST_F(Numbers, OptimizersMatchPyTorchAndFbgemm) {
  const std::map<std::string, Optimizer> optimizers = {
      {"SGD", SGD{}},
      {"SGD tuned", SGD{.lr = 0.1}},
      {"Adagrad", Adagrad{}},
      {"Adagrad tuned", Adagrad{.lr = 0.1, .eps = 0.01, .initial_accumulator_value = 0.5}},
      {"RowWiseAdagrad", RowWiseAdagrad{}},
      {"RowWiseAdagrad tuned", RowWiseAdagrad{.lr = 0.1, .eps = 0.01}},
      {"SparseAdam", SparseAdam{}},
      {"SparseAdam tuned", SparseAdam{.lr = 0.1, .betas = {0.8, 0.9}, .eps = 0.01}}};
  const nlohmann::json golden = Golden();
  ASSERT_EQ(golden["optimizers"].size(), 36);
  for (const nlohmann::json& expected : golden["optimizers"]) {
    const int64_t dim = expected["dim"];
    SCOPED_TRACE(expected["optimizer"].get<std::string>() + ", dim " + std::to_string(dim));
    const Table table =
        Create({.rows = 4, .dim = dim, .optimizer = optimizers.at(expected["optimizer"])});
    ASSERT_OK(table.Assign(Range(4), Pattern(0, 4 * dim)));
    for (const Ids& ids : golden["steps"].get<std::vector<Ids>>()) {
      ASSERT_OK(table.Update(ids, Pattern(table.step() + 1, std::ssize(ids) * dim)));
    }
    const Floats rows = AllRows(table);
    Floats sampled;
    for (int64_t row = 0; row < 4; ++row) {
      for (const int64_t column : expected["columns"]) sampled.push_back(rows[row * dim + column]);
    }
    EXPECT_THAT(sampled,
                testing::Pointwise(testing::FloatNear(5e-7), expected["weights"].get<Floats>()));
  }
}

TEST_F(Numbers, RepeatedIdsAreSummedBeforeAdagradSeesThem) {
  const Table table =
      Create({.rows = 5, .dim = 1, .init = Constant{0}, .optimizer = Adagrad{.lr = 1}});
  ASSERT_OK(table.Update({3, 3}, {1, 1}));
  EXPECT_THAT(AllRows(table), ElementsAre(0, 0, 0, -1, 0));
}

TEST_F(Numbers, WeightDecayShrinksOnlyTheRowsThatAnUpdateNames) {
  const Table table = Create({.rows = 2,
                              .dim = 1,
                              .init = Constant{8},
                              .optimizer = SparseAdam{.lr = 0.5, .weight_decay = 0.5}});
  ASSERT_OK(table.Update({1}, {0}));
  EXPECT_THAT(AllRows(table), ElementsAre(8, 6));
}

TEST_F(Numbers, ZeroGradientWithZeroEpsLeavesTheRowAlone) {
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{Adagrad{.eps = 0}, RowWiseAdagrad{.eps = 0}, SparseAdam{.eps = 0}}) {
    const Table table = Create({.rows = 1, .dim = 9, .init = Constant{2}, .optimizer = optimizer});
    ASSERT_OK(table.Update({0}, Floats(9, 0)));
    EXPECT_THAT(AllRows(table), Each(2));
  }
}

TEST_F(Numbers, InitialValuesFollowTheirDefinition) {
  const nlohmann::json golden = Golden();
  ASSERT_EQ(golden["initial_values"].size(), 18);
  for (const nlohmann::json& expected : golden["initial_values"]) {
    const auto value = [&](const Initializer& init) {
      const Table table =
          Create({.rows = 1000, .dim = 20, .init = init, .seed = expected["seed"].get<uint64_t>()});
      return Rows(table, {expected["id"].get<int64_t>()})[expected["column"].get<size_t>()];
    };
    EXPECT_EQ(value(Uniform{0, 1}), expected["uniform"].get<float>()) << expected;
    EXPECT_NEAR(value(Normal{1}), expected["normal"].get<double>(), 2e-6) << expected;
  }
}

// The test above shows that these are right to rounding. This one keeps the rounding, too, from
// ever changing, and with it users' untrained rows.
TEST_F(Numbers, InitialValuesArePinnedToTheBit) {
  const Table table = Create({.name = "words", .rows = 4096, .dim = 64});
  EXPECT_EQ(table.spec().seed, 0x6cf856dff5cc5e3aU);  // XXH64 of the name.
  uint64_t checksum = 0;
  for (float value : AllRows(table)) checksum = checksum * 31 + std::bit_cast<uint32_t>(value);
  EXPECT_EQ(checksum, 2434010136228258792U);
}

TEST_F(Numbers, NormalRowsHaveTheMomentsOfANormalAndNoCorrelation) {
  const Floats values = AllRows(Create({.rows = 20'000, .dim = 50, .init = Normal{1}}));
  EXPECT_NEAR(Mean(values), 0, 0.004);  // Each bound is 4 standard errors, for 10^6 values.
  EXPECT_NEAR(Mean(values, 2), 1, 0.006);
  EXPECT_NEAR(Mean(values, 4), 3, 0.04);
  for (const int lag : {1, 50}) {  // The next column, and the next row.
    const double products =
        std::inner_product(values.begin() + lag, values.end(), values.begin(), 0.0);
    EXPECT_NEAR(products / 1e6, 0, 0.004);
  }
  const Floats shifted = AllRows(Create({.rows = 20'000, .dim = 50, .init = Normal{0.5, 3}}));
  EXPECT_NEAR(Mean(shifted), 3, 0.002);
  EXPECT_NEAR(Mean(shifted, 2), 9.25, 0.013);
}

TEST_F(Numbers, UniformRowsStayBelowTheUpperEnd) {
  // So narrow a range has few floats, and rounding would often reach its end.
  const Floats values =
      AllRows(Create({.rows = 1000, .dim = 8, .init = Uniform{65536, 65536.125}}));
  EXPECT_THAT(values, Each(testing::AllOf(testing::Ge(65536), testing::Lt(65536.125))));
}

TEST_F(Numbers, BFloat16KeepsStepsFarBelowItsPrecision) {
  const Table table = Create({.rows = 100,
                              .dim = 64,
                              .dtype = DType::kBFloat16,
                              .init = Constant{1},
                              .optimizer = SGD{.lr = 1e-4}});
  for (int step = 0; step < 1000; ++step) ASSERT_OK(table.Update(Range(100), Floats(6400, 1)));
  EXPECT_NEAR(Mean(AllRows(table)), 0.9, 0.001);  // 4 standard errors.
}

TEST_F(Numbers, BFloat16AssignRoundsToNearestEvenAndNeverToInfinity) {
  const Table table = Create({.rows = 1, .dim = 5, .dtype = DType::kBFloat16});
  ASSERT_OK(table.Assign(
      {0}, {0x1.01p0F, 0x1.03p0F, 0x1.0101p0F, -0x1.00ffp0F, std::numeric_limits<float>::max()}));
  EXPECT_THAT(AllRows(table), ElementsAre(1, 0x1.04p0F, 0x1.02p0F, -1, 0x1.fep127F));
}

}  // namespace
}  // namespace embank::test
