// Runs every kernel on a GPU, and compares its bits with plain loops over the same formulas.
// It needs nothing but nvcc. The exit status is 77 if there is no GPU.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "server/kernels/device.h"

namespace embank {
namespace {

using Bytes = std::vector<std::byte>;
using Pointers = std::vector<std::byte*>;

// A table on the device, and its twin on the host.
template <typename F>
class Twins {
 public:
  Twins(Device& device, size_t rows, size_t dim, const UpdateRule& rule, const InitRule& init)
      : device_(device),
        rule_(rule),
        init_(init),
        rows_(rows),
        format_(FormatOf(dim, rule)),
        host_(rows * format_.record_bytes) {
    std::string refusal;
    memory_ = device.Allocate(host_.size(), refusal);
  }

  // The names of the kernels that gave other bits.
  std::string Run() {
    if (!memory_) return " Allocate";
    std::string wrong;
    if (!Initialize()) wrong += " Initialize";
    if (!Update() || !Update()) wrong += " Update";
    if (!Gather()) wrong += " Gather";
    if (!Pool(5) || !Pool(rows_)) wrong += " Pool";
    if (!Assign()) wrong += " Assign";
    if (!Write()) wrong += " Write";
    return wrong;
  }

 private:
  using Stored = typename F::Stored;

  static RecordFormat FormatOf(size_t dim, const UpdateRule& rule) {
    const size_t state_floats =
        std::visit([dim]<typename Rule>(
                       Rule) { return Rule::kStateTensors * dim + (RowWiseRule<Rule> ? 1 : 0); },
                   rule.step);
    const size_t weight_bytes = dim * sizeof(Stored);
    return {sizeof(Stored) == 4 ? DType::kFloat32 : DType::kBFloat16, dim, weight_bytes,
            weight_bytes + 4 * state_floats};
  }

  std::byte* Twin(size_t row) { return host_.data() + row * format_.record_bytes; }

  Pointers OnDevice(const std::vector<size_t>& rows) const {
    Pointers records;
    for (size_t row : rows)
      records.push_back(row < rows_ ? memory_.get() + row * format_.record_bytes : nullptr);
    return records;
  }

  static Pointers Split(void* start, size_t count, size_t bytes) {
    Pointers rows;
    for (size_t i = 0; i < count; ++i) rows.push_back(static_cast<std::byte*>(start) + i * bytes);
    return rows;
  }

  Pointers RowsOf(std::vector<float>& values) const {
    return Split(values.data(), values.size() / format_.dim, format_.dim * sizeof(float));
  }

  std::vector<size_t> Distinct(size_t count) {
    std::vector<size_t> rows(rows_);
    std::iota(rows.begin(), rows.end(), 0);
    std::shuffle(rows.begin(), rows.end(), random_);
    rows.resize(count);
    return rows;
  }

  // With repeats, and with rows beyond the table, which stand for those that are not stored.
  std::vector<size_t> Any(size_t count) {
    std::vector<size_t> rows(count);
    for (size_t& row : rows) row = random_() % (rows_ + rows_ / 4 + 1);
    return rows;
  }

  std::vector<float> Values(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = 2 * UnitUniform(static_cast<uint32_t>(random_())) - 1;
    return values;
  }

  static std::vector<uint64_t> KeysOf(const std::vector<size_t>& rows) {
    std::vector<uint64_t> keys;
    for (size_t row : rows) keys.push_back(SplitMix64(row));
    return keys;
  }

  Stored First(size_t row, size_t c) const {
    return F::Encode(std::visit(
        [&](auto rule) { return rule(RandomBits(SplitMix64(row), static_cast<uint32_t>(c))); },
        init_));
  }

  float Weight(size_t row, size_t c) {
    return F::Decode(row < rows_ ? Load<Stored>(Twin(row), c) : First(row, c));
  }

  static bool Same(const std::vector<float>& a, const std::vector<float>& b) {
    return memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
  }

  bool RecordsMatch() {
    std::vector<size_t> all(rows_);
    std::iota(all.begin(), all.end(), 0);
    Bytes read(host_.size());
    device_.Read(format_, OnDevice(all), Split(read.data(), rows_, format_.record_bytes));
    return memcmp(read.data(), host_.data(), read.size()) == 0;
  }

  bool Initialize() {
    const std::vector<size_t> rows = Distinct(rows_);
    device_.Initialize(format_, {init_, KeysOf(rows)}, {0.25F, 0.5F}, OnDevice(rows));
    for (size_t row : rows) {
      for (size_t c = 0; c < format_.dim; ++c) Store(Twin(row), c, First(row, c));
      for (size_t c = 0; format_.weight_bytes + 4 * c < format_.record_bytes; ++c)
        Store(Twin(row) + format_.weight_bytes, c, c < format_.dim ? 0.25F : 0.5F);
    }
    return RecordsMatch();
  }

  template <typename Sum>
  static Sum SumOfSquares(const std::vector<float>& g) {
    std::array<Sum, kPartialSums> sums{};
    for (size_t c = 0; c < g.size(); ++c) sums[c % sums.size()] += Sum{g[c]} * g[c];
    for (size_t half = sums.size() / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i) sums[i] += sums[half + i];
    }
    return sums[0];
  }

  template <typename Rule>
  void Step(Rule rule, size_t row, const std::vector<float>& g) {
    const size_t dim = format_.dim;
    std::byte* const state = Twin(row) + format_.weight_bytes;
    if constexpr (RowWiseRule<Rule>) {
      auto s = Load<float>(state, Rule::kStateTensors * dim);
      Step(rule.At(rule.Rate(SumOfSquares<float>(g), dim, s)), row, g);
      Store(state, Rule::kStateTensors * dim, s);
    } else {
      for (size_t c = 0; c < dim; ++c) {
        std::array<float, Rule::kStateTensors> own{};
        for (size_t i = 0; i != own.size(); ++i) own[i] = Load<float>(state, i * dim + c);
        const float w =
            std::apply([&](auto&... s) { return rule(Weight(row, c), g[c], s...); }, own);
        for (size_t i = 0; i != own.size(); ++i) Store(state, i * dim + c, own[i]);
        Store(Twin(row), c, F::EncodeUpdated(w, SplitMix64(row), c, g[c]));
      }
    }
  }

  void UpdateTwin(size_t row, const float* given) {
    std::vector<float> g(given, given + format_.dim);
    const float scale = rule_.gradient.Scale(SumOfSquares<double>(g));
    for (size_t c = 0; c < g.size(); ++c) g[c] = rule_.gradient(Weight(row, c), g[c], scale);
    std::visit([&](auto rule) { Step(rule, row, g); }, rule_.step);
  }

  bool Update() {
    const std::vector<size_t> rows = Distinct(rows_ * 2 / 3);
    std::vector<float> gradients = Values(rows.size() * format_.dim);
    gradients[0] = 1e-42F;  // A GPU must not flush it to zero.
    device_.Update(format_, rule_, OnDevice(rows), RowsOf(gradients), KeysOf(rows));
    for (size_t i = 0; i < rows.size(); ++i) UpdateTwin(rows[i], &gradients[i * format_.dim]);
    return RecordsMatch();
  }

  bool Gather() {
    const std::vector<size_t> rows = Any(rows_);
    std::vector<float> got(rows.size() * format_.dim);
    std::vector<float> expected(got.size());
    device_.Gather(format_, OnDevice(rows), {init_, KeysOf(rows)}, RowsOf(got));
    for (size_t i = 0; i < got.size(); ++i)
      expected[i] = Weight(rows[i / format_.dim], i % format_.dim);
    return Same(got, expected);
  }

  // Bag 1 gets half the rows, and bag 0 none.
  bool Pool(size_t bag_count) {
    const std::vector<size_t> rows = Any(2 * rows_);
    const std::vector<float> scales = Values(bag_count == rows_ ? rows.size() : 0);
    std::vector<uint32_t> bags(rows.size());
    for (uint32_t& bag : bags) bag = 1 + (random_() % 2 == 0 ? 0 : random_() % bag_count);
    std::vector<float> got((bag_count + 1) * format_.dim);
    std::vector<float> expected(got.size());
    device_.Pool(format_, OnDevice(rows), {init_, KeysOf(rows)}, bags, scales, RowsOf(got)[0]);
    std::vector<float> runs(got.size());
    std::vector<size_t> lengths(bag_count + 1);
    for (size_t i = 0; i < rows.size(); ++i) {
      const bool ends_a_run = ++lengths[bags[i]] % kLongestRun == 0;
      for (size_t c = 0, at = bags[i] * format_.dim; c < format_.dim; ++c, ++at) {
        runs[at] += (scales.empty() ? 1 : scales[i]) * Weight(rows[i], c);
        if (ends_a_run) expected[at] += std::exchange(runs[at], 0);
      }
    }
    for (size_t at = 0; at < runs.size(); ++at) expected[at] += runs[at];
    return Same(got, expected);
  }

  bool Assign() {
    const std::vector<size_t> rows = Distinct(rows_ / 2);
    std::vector<float> values = Values(rows.size() * format_.dim);
    device_.Assign(format_, OnDevice(rows), RowsOf(values));
    for (size_t i = 0; i < values.size(); ++i)
      Store(Twin(rows[i / format_.dim]), i % format_.dim, F::Encode(values[i]));
    return RecordsMatch();
  }

  bool Write() {
    const std::vector<size_t> rows = Distinct(rows_);
    Bytes before = host_;
    const Pointers records = Split(before.data(), rows_, format_.record_bytes);
    device_.Write(format_, OnDevice(rows), records);
    for (size_t i = 0; i < rows_; ++i) memcpy(Twin(rows[i]), records[i], format_.record_bytes);
    return RecordsMatch();
  }

  Device& device_;
  const UpdateRule rule_;
  const InitRule init_;
  const size_t rows_;
  const RecordFormat format_;
  Bytes host_;
  Device::Memory memory_;
  std::mt19937_64 random_{1};
};

int Run(Device& device) {
  // Each optimizer as it comes, and some with their gradients clipped or decayed.
  std::vector<UpdateRule> rules = []<typename... Kinds>(const std::variant<Kinds...>&) {
    return std::vector{UpdateRuleFor(Kinds(), 0.1, 3)...};
  }(Optimizer());
  rules.push_back(UpdateRuleFor(SGD{.weight_decay = 0.1}, 0.1, 3));
  rules.push_back(UpdateRuleFor(RowWiseAdagrad{.weight_decay = 0.1, .max_grad_norm = 0.9}, 0.1, 3));
  rules.push_back(UpdateRuleFor(FTRL{.l1 = 0.3, .l2 = 0.1, .max_grad_norm = 2.5}, 0.1, 3));
  const std::array<InitRule, 3> inits = {NormalRule{0.5F, 0.1F}, UniformRule{-1, 2, 0.999F},
                                         ConstantRule{0.3F}};
  // Rows and dims. The first has a bag, and the last two a batch, that take several stages.
  const std::vector<std::array<size_t, 2>> shapes = {
      {70'000, 1}, {300, 3}, {300, 20}, {300, 24}, {40, 1001}, {2500, 128}, {6, 65'536}};
  int cases = 0;
  int failures = 0;
  for (const auto [rows, dim] : shapes) {
    for (const UpdateRule& rule : rules) {
      for (const bool narrow : {false, true}) {
        const InitRule& init = inits[cases++ % inits.size()];
        const std::string wrong = narrow
                                      ? Twins<BFloat16Weights>(device, rows, dim, rule, init).Run()
                                      : Twins<Float32Weights>(device, rows, dim, rule, init).Run();
        if (wrong.empty()) continue;
        ++failures;
        printf("FAILED %zu x %zu %s, optimizer %zu:%s %s\n", rows, dim,
               narrow ? "bfloat16" : "float32", rule.step.index(), wrong.c_str(),
               device.failure().c_str());
      }
    }
  }
  printf("%d of %d kinds of table gave the CPU's bits on %s\n", cases - failures, cases,
         device.name().c_str());
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace embank

int main() {  // NOLINT(bugprone-exception-escape)
  const embank::OpenedGpu gpu = embank::OpenGpu(0);
  if (gpu.device) return embank::Run(*gpu.device);
  printf("cannot use cuda:0: %s\n", gpu.refusal.c_str());
  return gpu.refusal.find("kernels do not run") == std::string::npos ? 77 : 1;
}
