#include "server/kernels/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <variant>

#include <absl/container/inlined_vector.h>

#include "common/model/declarations.h"
#include "common/rows/codec.h"
#include "common/rows/prefetch.h"
#include "common/rows/stored_forms.h"
#include "embank/limits.h"

// Highway compiles the rest of this file once for each instruction set.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/kernels/cpu/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace embank::cpu::HWY_NAMESPACE {
namespace {

// Column `c` of a record whose weights have the format F.
template <typename F>
struct Weights {
  using Stored = typename F::Stored;
  static constexpr size_t kBytes = sizeof(Stored);

  EMBANK_FORMULA static float Read(const std::byte* record, size_t c) {
    return F::Decode(Load<Stored>(record, c));
  }
  EMBANK_FORMULA static void Write(std::byte* record, size_t c, float value) {
    Store(record, c, F::Encode(value));
  }
  EMBANK_FORMULA static void WriteUpdated(std::byte* record, size_t c, float value, uint64_t key,
                                          float gradient) {
    Store(record, c, F::EncodeUpdated(value, key, c, gradient));
  }
};

// Applies an element-wise rule to column `c`. The state is loaded and stored in a function of its
// own because a variable whose address is taken inside an `omp simd` loop becomes an array, which
// GCC then fails to vectorize.
template <typename Rule>
EMBANK_FORMULA float Apply(Rule rule, float w, float g, [[maybe_unused]] std::byte* state,
                           [[maybe_unused]] size_t c, [[maybe_unused]] size_t dim) {
  if constexpr (Rule::kStateTensors == 0) {
    w = rule(w, g);
  } else if constexpr (Rule::kStateTensors == 1) {
    auto first = Load<float>(state, c);
    w = rule(w, g, first);
    Store(state, c, first);
  } else {
    auto first = Load<float>(state, c);
    auto second = Load<float>(state, dim + c);
    w = rule(w, g, first, second);
    Store(state, c, first);
    Store(state, dim + c, second);
  }
  return w;
}

// One record's update, for each form of rule. W is the format of the weights.

template <typename W, typename Rule>
HWY_INLINE void UpdateRecord(Rule rule, size_t dim, std::byte* record, const std::byte* gradient,
                             uint64_t key) {
  std::byte* const state = record + dim * W::kBytes;
#pragma omp simd
  for (size_t c = 0; c < dim; ++c) {
    const auto g = Load<float>(gradient, c);
    W::WriteUpdated(record, c, Apply(rule, W::Read(record, c), g, state, c, dim), key, g);
  }
}

template <typename Sum>
HWY_INLINE Sum SumOfSquares(const std::byte* row, size_t dim) {
  const auto square = [row](size_t c) {
    const Sum value = Load<float>(row, c);
    return value * value;
  };
  std::array<Sum, kPartialSums> sums{};
  size_t c = 0;
  for (; c + kPartialSums <= dim; c += kPartialSums) {
#pragma omp simd
    for (size_t i = 0; i < kPartialSums; ++i) sums[i] += square(c + i);
  }
  for (size_t i = 0; c < dim; ++c, ++i) sums[i] += square(c);
  for (size_t half = kPartialSums / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) sums[i] += sums[half + i];
  }
  return sums[0];
}

template <typename W, RowWiseRule Rule>
HWY_INLINE void UpdateRecord(Rule rule, size_t dim, std::byte* record, const std::byte* gradient,
                             uint64_t key) {
  std::byte* const state = record + dim * W::kBytes;
  auto s = Load<float>(state, Rule::kStateTensors * dim);
  const float rate = rule.Rate(SumOfSquares<float>(gradient, dim), dim, s);
  Store(state, Rule::kStateTensors * dim, s);
  UpdateRecord<W>(rule.At(rate), dim, record, gradient, key);
}

// Writes the gradient that the optimizer is to see to `out`, which may be where it is.
template <typename W>
HWY_NOINLINE const std::byte* Adjust(GradientRule rule, size_t dim, const std::byte* record,
                                     const std::byte* gradient, std::byte* out) {
  const float scale = rule.max_norm != 0 ? rule.Scale(SumOfSquares<double>(gradient, dim)) : 1;
#pragma omp simd
  for (size_t c = 0; c < dim; ++c)
    Store(out, c, rule(W::Read(record, c), Load<float>(gradient, c), scale));
  return out;
}

// The loops over records.

template <typename W, typename Rule>
void InitializeLoop(RecordFormat format, Rule rule, StateValues state, Records records,
                    std::span<const uint64_t> keys) {
  const size_t dim = format.dim;
  const size_t state_floats = (format.record_bytes - format.weight_bytes) / sizeof(float);
  const size_t first_floats = std::min(dim, state_floats);
  for (size_t i = 0; i < records.size(); ++i) {
    std::byte* const record = records[i];
    const uint64_t key = keys[i];
#pragma omp simd
    for (size_t c = 0; c < dim; ++c) {
      W::Write(record, c, rule(RandomBits(key, static_cast<uint32_t>(c))));
    }
    std::byte* const floats = record + dim * W::kBytes;
#pragma omp simd
    for (size_t c = 0; c < first_floats; ++c) Store(floats, c, state.first);
#pragma omp simd
    for (size_t c = first_floats; c < state_floats; ++c) Store(floats, c, state.second);
  }
}

template <typename Form>
void AccumulateLoop(RecordFormat format, Records records, std::span<const float> scales,
                    OutRows out) {
  const RowPrefetcher prefetcher(format.weight_bytes);
  for (size_t i = 0; i < records.size(); ++i) {
    prefetcher.Ahead(records, i);
    const Form weights(records[i], format.dim);
    std::byte* const sum = out[i];
    const float scale = scales.empty() ? 1.0F : scales[i];
#pragma omp simd
    for (size_t c = 0; c < format.dim; ++c) Store(sum, c, Load<float>(sum, c) + scale * weights[c]);
  }
}

template <typename W, typename Rule>
void UpdateLoop(RecordFormat format, Rule rule, GradientRule first, Records records,
                InRows gradients, std::span<const uint64_t> keys, std::byte* scratch) {
  const RowPrefetcher record_prefetcher(format.record_bytes);
  const RowPrefetcher gradient_prefetcher(format.dim * sizeof(float));
  for (size_t i = 0; i < records.size(); ++i) {
    record_prefetcher.Ahead(records, i);
    gradient_prefetcher.Ahead(gradients, i);
    const std::byte* gradient = gradients[i];
    if (first.changes_anything())
      gradient = Adjust<W>(first, format.dim, records[i], gradient, scratch);
    UpdateRecord<W>(rule, format.dim, records[i], gradient, keys.empty() ? 0 : keys[i]);
  }
}

template <typename W, typename Rule>
void UpdateBySumsLoop(RecordFormat format, Rule rule, GradientRule first, Records records,
                      RowGroups gradients, std::span<const uint32_t> which,
                      std::span<const uint64_t> keys, std::byte* sum) {
  const RowPrefetcher record_prefetcher(format.record_bytes);
  const RowPrefetcher gradient_prefetcher(format.dim * sizeof(float));
  for (size_t i = 0; i < records.size(); ++i) {
    record_prefetcher.Ahead(records, i);
    gradients.Prefetch(gradient_prefetcher, which, i);
    const std::byte* gradient = gradients.Unchanged(which[i]);
    if (gradient == nullptr) {
      gradients.Sum(which[i], format.dim, gradient_prefetcher, sum);
      gradient = sum;
    }
    if (first.changes_anything())
      gradient = Adjust<W>(first, format.dim, records[i], gradient, sum);
    UpdateRecord<W>(rule, format.dim, records[i], gradient, keys.empty() ? 0 : keys[i]);
  }
}

// Calls `body` with an object of the type that reads and writes `dtype`, which trains.
template <typename Body>
void WithWeights(DType dtype, Body body) {
  dtype == DType::kFloat32 ? body(Weights<Float32Weights>{}) : body(Weights<BFloat16Weights>{});
}

}  // namespace

void InitializeRecords(const RecordFormat& format, const InitRule& rule, StateValues state,
                       Records records, std::span<const uint64_t> keys) {
  WithWeights(format.dtype, [&]<typename W>(W) {
    std::visit([&](auto one) { InitializeLoop<W>(format, one, state, records, keys); }, rule);
  });
}

void AccumulateRecords(const RecordFormat& format, Records records, std::span<const float> scales,
                       OutRows out) {
  WithForm(format.dtype,
           [&]<typename Form>() { AccumulateLoop<Form>(format, records, scales, out); });
}

void UpdateRecords(const RecordFormat& format, const UpdateRule& rule, Records records,
                   InRows gradients, std::span<const uint64_t> keys, std::byte* scratch) {
  WithWeights(format.dtype, [&]<typename W>(W) {
    std::visit(
        [&](auto one) {
          UpdateLoop<W>(format, one, rule.gradient, records, gradients, keys, scratch);
        },
        rule.step);
  });
}

void UpdateRecordsBySums(const RecordFormat& format, const UpdateRule& rule, Records records,
                         const RowGroups& gradients, std::span<const uint32_t> which,
                         std::span<const uint64_t> keys, std::byte* sum) {
  WithWeights(format.dtype, [&]<typename W>(W) {
    std::visit(
        [&](auto one) {
          UpdateBySumsLoop<W>(format, one, rule.gradient, records, gradients, which, keys, sum);
        },
        rule.step);
  });
}

}  // namespace embank::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embank::cpu {

namespace {

// Room for one row of floats.
class ScratchRow {
 public:
  explicit ScratchRow(size_t dim) : lines_((dim + 15) / 16) {}
  std::byte* data() { return reinterpret_cast<std::byte*>(lines_.data()); }

 private:
  struct alignas(64) CacheLine {
    std::array<float, 16> floats;
  };
  absl::InlinedVector<CacheLine, 16> lines_;
};

}  // namespace

HWY_EXPORT(InitializeRecords);
HWY_EXPORT(AccumulateRecords);
HWY_EXPORT(UpdateRecords);
HWY_EXPORT(UpdateRecordsBySums);

void Initialize(const RecordFormat& format, const InitRule& rule, StateValues state,
                Records records, std::span<const uint64_t> keys) {
  if (Declare(format.dtype).trains())
    return HWY_DYNAMIC_DISPATCH(InitializeRecords)(format, rule, state, records, keys);
  // A scale follows from the whole row. This may not throw, so that goes on the stack.
  std::array<std::byte, kMaxDim * sizeof(float)> floats;
  const std::array row = {floats.data()};
  const size_t bytes = format.dim * sizeof(float);
  for (size_t i = 0; i < records.size(); ++i) {
    Initialize({DType::kFloat32, format.dim, bytes, bytes}, rule, {}, row, keys.subspan(i, 1));
    EncodeRows(format.dtype, format.dim, {row.data(), 1}, records.subspan(i, 1));
  }
}

void Accumulate(const RecordFormat& format, Records records, std::span<const float> scales,
                OutRows out) {
  HWY_DYNAMIC_DISPATCH(AccumulateRecords)(format, records, scales, out);
}

void Update(const RecordFormat& format, const UpdateRule& rule, Records records, InRows gradients,
            std::span<const uint64_t> keys) {
  ScratchRow scratch(rule.gradient.changes_anything() ? format.dim : 0);
  HWY_DYNAMIC_DISPATCH(UpdateRecords)(format, rule, records, gradients, keys, scratch.data());
}

void UpdateBySums(const RecordFormat& format, const UpdateRule& rule, Records records,
                  const RowGroups& gradients, std::span<const uint32_t> which,
                  std::span<const uint64_t> keys) {
  ScratchRow sum(format.dim);
  HWY_DYNAMIC_DISPATCH(UpdateRecordsBySums)
  (format, rule, records, gradients, which, keys, sum.data());
}

}  // namespace embank::cpu
#endif
