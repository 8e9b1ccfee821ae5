// The stored types and a search's screen, on each instruction set that this CPU has.
#include "server/kernels/cpu/screen.h"

#include <cmath>
#include <random>
#include <set>

#include <hwy/highway.h>

#include "common/model/declarations.h"
#include "server/queries/sweep.h"
#include "tests/support/matchers.h"

namespace embank {
namespace {

constexpr size_t kDim = 37;
constexpr size_t kRows = 100;

class EachInstructionSet : public testing::Test {
 protected:
  EachInstructionSet() {
    std::mt19937 random(1);
    for (size_t i = 0; i < floats_.size(); ++i)
      floats_[i] = std::ldexp(std::normal_distribution<float>()(random),
                              static_cast<int>(i / kDim % 20) - 10);
  }

  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  std::vector<float> floats_ = std::vector<float>(kRows * kDim);
  const std::vector<std::byte*> pointers_ =
      RowsAt(reinterpret_cast<std::byte*>(floats_.data()), kRows, kDim * sizeof(float));
  const InRows rows_{pointers_.data(), kRows};
};

TEST_F(EachInstructionSet, StoresAndReadsTheSameBits) {
  for (const DType dtype : {DType::kFloat16, DType::kInt8, DType::kFloat8}) {
    std::set<std::vector<std::byte>> results;
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      const size_t bytes = RowBytes(dtype, kDim);
      std::vector<std::byte> both(kRows * (bytes + kDim * sizeof(float)));
      const auto stored = RowsAt(both.data(), kRows, bytes);
      EncodeRows(dtype, kDim, rows_, stored);
      DecodeRows(dtype, kDim, {stored.data(), kRows},
                 RowsAt(&both[kRows * bytes], kRows, kDim * sizeof(float)));
      results.insert(both);
    }
    hwy::SetSupportedTargetsForTest(0);
    EXPECT_EQ(results.size(), 1);
  }
}

// Each query's bar is one row's own score.
TEST_F(EachInstructionSet, LetsThroughEveryRowThatReachesTheBarAndNoneFarBelowIt) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const size_t count : {3, 21, 70}) {
      std::vector<double> norms;
      for (const std::byte* row : rows_) norms.push_back(std::sqrt(ExactDot(row, row, kDim)));
      const auto cosine = [&](size_t q, size_t row) {
        return ExactDot(rows_[q], rows_[row], kDim) / (norms[q] * norms[row]);
      };
      std::vector<float> bars(count + cpu::UnitQueries::kGroup, INFINITY);
      for (size_t q = 0; q < count; ++q) bars[q] = static_cast<float>(cosine(q, q + 1));
      std::set<std::pair<size_t, size_t>> passed;
      const auto pass = [&](size_t row, size_t q) { passed.emplace(row, q); };
      cpu::Screen(
          {std::span(floats_).first(count * kDim), std::span(norms).first(count), Metric::kCosine},
          rows_, {bars, pass, [](size_t) { ADD_FAILURE(); }});
      for (size_t i = 0; i < count * kRows; ++i) {
        const auto [q, row] = std::pair(i / kRows, i % kRows);
        const double above = cosine(q, row) - cosine(q, q + 1);
        if (above >= 0 || above < -1e-4) {
          ASSERT_EQ(passed.contains({row, q}), above >= 0) << hwy::TargetName(target);
        }
      }
    }
  }
}

}  // namespace
}  // namespace embank
