#include <variant>

#include "common/base/overloaded.h"
#include "common/cuda/launch.cuh"
#include "server/kernels/cuda/kernels.h"

namespace embank::cuda {
namespace {

// How a thread reads and writes N columns of a record whose weights have the format F. N is either
// 1, or as many weights as fill 128 bits.
template <typename F, size_t N>
struct Access {
  static constexpr size_t kColumns = N;
  using Format = F;
  using Weights = Pack<typename F::Stored, N>;
  using Floats = Pack<float, N>;

  // Behind an odd number of bfloat16 weights, a float of state is not aligned.
  static constexpr bool kInHalves = N == 1 && sizeof(typename F::Stored) == 2;
  using Halves = Pack<uint16_t, 2, 2>;

  __device__ __forceinline__ static Floats LoadState(const std::byte* state, size_t pack) {
    if constexpr (kInHalves) {
      const Halves halves = At<Halves>(state, pack);
      return {BitCast<float>(uint32_t{halves.at[1]} << 16 | halves.at[0])};
    } else {
      return At<Floats>(state, pack);
    }
  }

  __device__ __forceinline__ static void StoreState(std::byte* state, size_t pack, Floats values) {
    if constexpr (kInHalves) {
      const auto bits = BitCast<uint32_t>(values.at[0]);
      At<Halves>(state, pack) = {static_cast<uint16_t>(bits), static_cast<uint16_t>(bits >> 16)};
    } else {
      At<Floats>(state, pack) = values;
    }
  }
};

// An InitRule without the variant. Only rows that are not stored use it, so one kernel serves all.
struct AnyInitRule {
  size_t index;
  NormalRule normal;
  UniformRule uniform;
  ConstantRule constant;

  __device__ __forceinline__ float operator()(uint32_t bits) const {
    if (index == 0) return normal(bits);
    return index == 1 ? uniform(bits) : constant(bits);
  }
};

AnyInitRule Flatten(const InitRule& rule) {
  return std::visit(Overloaded{[](NormalRule one) {
                                 return AnyInitRule{0, one, {}, {}};
                               },
                               [](UniformRule one) {
                                 return AnyInitRule{1, {}, one, {}};
                               },
                               [](ConstantRule one) {
                                 return AnyInitRule{2, {}, {}, one};
                               }},
                    rule);
}

template <typename A>
__device__ __forceinline__ typename A::Weights InitialWeights(AnyInitRule rule, uint64_t key,
                                                              unsigned pack) {
  typename A::Weights weights;
  for (unsigned i = 0; i < A::kColumns; ++i) {
    weights.at[i] = A::Format::Encode(rule(RandomBits(key, pack * A::kColumns + i)));
  }
  return weights;
}

template <typename A>
__device__ __forceinline__ typename A::Floats ReadWeights(const Batch& batch, AnyInitRule rule,
                                                          size_t row, unsigned pack) {
  const std::byte* const record = batch.records[row];
  typename A::Weights weights;
  if (record != nullptr) {
    weights = At<typename A::Weights>(record, pack);
  } else {
    weights = InitialWeights<A>(rule, batch.keys[row], pack);
  }
  typename A::Floats values;
  for (unsigned i = 0; i < A::kColumns; ++i) values.at[i] = A::Format::Decode(weights.at[i]);
  return values;
}

// The kernels' shape is records x (dim / N) unless it is given.

template <typename A>
__global__ void InitializeKernel(Shape shape, Batch batch, AnyInitRule rule, StateValues state) {
  const size_t state_packs =
      (batch.format.record_bytes - batch.format.weight_bytes) / sizeof(typename A::Floats);
  ForEachPack(shape, [&](size_t row, unsigned pack) {
    std::byte* const record = batch.records[row];
    At<typename A::Weights>(record, pack) = InitialWeights<A>(rule, batch.keys[row], pack);
    for (size_t i = pack; i < state_packs; i += shape.packs) {
      const float value = i < shape.packs ? state.first : state.second;
      typename A::Floats values;
      for (unsigned c = 0; c < A::kColumns; ++c) values.at[c] = value;
      A::StoreState(record + batch.format.weight_bytes, i, values);
    }
  });
}

template <typename A>
__global__ void GatherKernel(Shape shape, Batch batch, AnyInitRule rule, float* out) {
  ForEachPack(shape, [&](size_t row, unsigned pack) {
    At<typename A::Floats>(out, row * shape.packs + pack) = ReadWeights<A>(batch, rule, row, pack);
  });
}

// bags x (dim / N)
template <typename A>
__global__ void PoolKernel(Shape shape, Batch batch, AnyInitRule rule, Bags bags, float* out) {
  ForEachPack(shape, [&](size_t bag, unsigned pack) {
    typename A::Floats sum = {};
    const size_t end = bags.starts[bag + 1];
    for (size_t row = bags.starts[bag]; row < end; ++row) {
      const typename A::Floats values = ReadWeights<A>(batch, rule, row, pack);
      const float scale = bags.scales == nullptr ? 1.0F : bags.scales[row];
      for (unsigned i = 0; i < A::kColumns; ++i) sum.at[i] = sum.at[i] + scale * values.at[i];
    }
    At<typename A::Floats>(out, bag * shape.packs + pack) = sum;
  });
}

template <typename A>
__global__ void AssignKernel(Shape shape, Batch batch, const float* values) {
  ForEachPack(shape, [&](size_t row, unsigned pack) {
    const auto floats = At<typename A::Floats>(values, row * shape.packs + pack);
    typename A::Weights weights;
    for (unsigned i = 0; i < A::kColumns; ++i) weights.at[i] = A::Format::Encode(floats.at[i]);
    At<typename A::Weights>(batch.records[row], pack) = weights;
  });
}

// The element-wise rule for a row. Only a row-wise rule has `rates`.
template <typename Rule>
__device__ __forceinline__ auto RuleOfRow(Rule rule, [[maybe_unused]] const float* rates,
                                          [[maybe_unused]] size_t row) {
  if constexpr (RowWiseRule<Rule>) {
    return rule.At(rates[row]);
  } else {
    return rule;
  }
}

template <typename A, typename Rule>
__global__ void UpdateKernel(Shape shape, Batch batch, Rule for_all, const float* gradients,
                             const float* rates) {
  using Floats = typename A::Floats;
  ForEachPack(shape, [&](size_t row, unsigned pack) {
    std::byte* const record = batch.records[row];
    [[maybe_unused]] std::byte* const state = record + batch.format.weight_bytes;
    const uint64_t key = batch.keys == nullptr ? 0 : batch.keys[row];
    const auto g = At<Floats>(gradients, row * shape.packs + pack);
    auto weights = At<typename A::Weights>(record, pack);
    const auto rule = RuleOfRow(for_all, rates, row);
    const auto step = [&](auto formula) {
      for (unsigned i = 0; i < A::kColumns; ++i) {
        const float updated = formula(A::Format::Decode(weights.at[i]), i);
        weights.at[i] = A::Format::EncodeUpdated(updated, key, pack * A::kColumns + i, g.at[i]);
      }
    };
    if constexpr (Rule::kStateTensors == 0) {
      step([&](float w, unsigned i) { return rule(w, g.at[i]); });
    } else if constexpr (Rule::kStateTensors == 1) {
      Floats first = A::LoadState(state, pack);
      step([&](float w, unsigned i) { return rule(w, g.at[i], first.at[i]); });
      A::StoreState(state, pack, first);
    } else {
      Floats first = A::LoadState(state, pack);
      Floats second = A::LoadState(state, shape.packs + pack);
      step([&](float w, unsigned i) { return rule(w, g.at[i], first.at[i], second.at[i]); });
      A::StoreState(state, pack, first);
      A::StoreState(state, shape.packs + pack, second);
    }
    At<typename A::Weights>(record, pack) = weights;
  });
}

// records x kPartialSums
template <typename Sum>
__global__ void SquaresKernel(Shape shape, size_t dim, const float* gradients, Sum* sums) {
  ForEachPack(shape, [&](size_t row, unsigned index) {
    Sum sum = 0;
    for (size_t c = index; c < dim; c += kPartialSums) {
      const Sum value = gradients[row * dim + c];
      sum += value * value;
    }
    sums[row * kPartialSums + index] = sum;
  });
}

template <typename Sum>
__device__ __forceinline__ Sum TotalOf(const Sum* all_sums, size_t row) {
  auto sums = At<Pack<Sum, kPartialSums>>(all_sums, row);
  for (size_t i = 0; i < kPartialSums / 2; ++i) sums.at[i] += sums.at[kPartialSums / 2 + i];
  for (size_t i = 0; i < kPartialSums / 4; ++i) sums.at[i] += sums.at[kPartialSums / 4 + i];
  static_assert(kPartialSums == 16);
  return (sums.at[0] + sums.at[2]) + (sums.at[1] + sums.at[3]);
}

// records x 1
template <typename F, typename Rule>
__global__ void RatesKernel(Shape shape, Batch batch, Rule rule, const float* sums, float* rates) {
  ForEachPack(shape, [&](size_t row, unsigned /*pack*/) {
    std::byte* const state = batch.records[row] + batch.format.weight_bytes;
    const size_t place = Rule::kStateTensors * batch.format.dim;
    auto s = Access<F, 1>::LoadState(state, place);
    rates[row] = rule.Rate(TotalOf(sums, row), batch.format.dim, s.at[0]);
    Access<F, 1>::StoreState(state, place, s);
  });
}

// records x 1
__global__ void ScalesKernel(Shape shape, GradientRule rule, const double* sums, float* scales) {
  ForEachPack(shape,
              [&](size_t row, unsigned /*pack*/) { scales[row] = rule.Scale(TotalOf(sums, row)); });
}

// Without clipping, `scales` is null.
template <typename A>
__global__ void AdjustKernel(Shape shape, Batch batch, GradientRule rule, const float* scales,
                             float* gradients) {
  ForEachPack(shape, [&](size_t row, unsigned pack) {
    const auto weights = At<typename A::Weights>(batch.records[row], pack);
    const float scale = scales == nullptr ? 1.0F : scales[row];
    auto g = At<typename A::Floats>(gradients, row * shape.packs + pack);
    for (unsigned i = 0; i < A::kColumns; ++i)
      g.at[i] = rule(A::Format::Decode(weights.at[i]), g.at[i], scale);
    At<typename A::Floats>(gradients, row * shape.packs + pack) = g;
  });
}

// records x (record_bytes / sizeof(P))
template <typename P, bool kRead>
__global__ void CopyKernel(Shape shape, Batch batch, const std::byte* packed) {
  ForEachPack(shape, [&](size_t row, unsigned pack) {
    P& stored = At<P>(batch.records[row], pack);
    P& staged = At<P>(packed, row * shape.packs + pack);
    kRead ? staged = stored : stored = staged;
  });
}

// Calls launch(access, shape) with the widest Access that `format` allows.
template <typename Launcher>
cudaError_t WithAccess(const RecordFormat& format, size_t rows, Launcher launch) {
  const auto with = [&](auto access) {
    return launch(access,
                  Shape{rows, static_cast<unsigned>(format.dim / decltype(access)::kColumns)});
  };
  const bool wide = format.weight_bytes % 16 == 0 && format.record_bytes % 16 == 0;
  if (format.dtype == DType::kFloat32) {
    return wide ? with(Access<Float32Weights, 4>()) : with(Access<Float32Weights, 1>());
  }
  if (format.dtype != DType::kBFloat16) return cudaErrorInvalidValue;  // See WithHostCodec.
  return wide ? with(Access<BFloat16Weights, 8>()) : with(Access<BFloat16Weights, 1>());
}

cudaError_t LaunchAdjust(const Batch& batch, GradientRule rule, float* gradients, void* scratch) {
  float* scales = nullptr;
  if (rule.max_norm != 0) {
    auto* const sums = static_cast<double*>(scratch);
    scales = reinterpret_cast<float*>(sums + batch.count * kPartialSums);
    cudaError_t error = Launch(SquaresKernel<double>, {batch.count, kPartialSums}, batch.stream,
                               batch.format.dim, gradients, sums);
    if (error == cudaSuccess)
      error = Launch(ScalesKernel, {batch.count, 1}, batch.stream, rule, sums, scales);
    if (error != cudaSuccess) return error;
  }
  return WithAccess(batch.format, batch.count, [&](auto access, Shape shape) {
    return Launch(AdjustKernel<decltype(access)>, shape, batch.stream, batch, rule, scales,
                  gradients);
  });
}

template <typename Rule>
cudaError_t LaunchUpdate(const Batch& batch, Rule rule, const float* gradients,
                         [[maybe_unused]] float* scratch) {
  float* rates = nullptr;
  if constexpr (RowWiseRule<Rule>) {
    rates = scratch + batch.count * kPartialSums;
    cudaError_t error = Launch(SquaresKernel<float>, {batch.count, kPartialSums}, batch.stream,
                               batch.format.dim, gradients, scratch);
    if (error != cudaSuccess) return error;
    error = Launch(batch.format.dtype == DType::kFloat32 ? RatesKernel<Float32Weights, Rule>
                                                         : RatesKernel<BFloat16Weights, Rule>,
                   {batch.count, 1}, batch.stream, batch, rule, scratch, rates);
    if (error != cudaSuccess) return error;
  }
  return WithAccess(batch.format, batch.count, [&](auto access, Shape shape) {
    return Launch(UpdateKernel<decltype(access), Rule>, shape, batch.stream, batch, rule, gradients,
                  rates);
  });
}

cudaError_t LaunchUpdate(const Batch& /*batch*/, FrozenRule /*rule*/, const float* /*gradients*/,
                         float* /*scratch*/) {
  return cudaSuccess;
}

template <bool kRead>
cudaError_t LaunchCopy(const Batch& batch, const std::byte* packed) {
  const auto bytes = static_cast<unsigned>(batch.format.record_bytes);
  if (bytes % 16 == 0) {
    return Launch(CopyKernel<Pack<uint32_t, 4>, kRead>, {batch.count, bytes / 16}, batch.stream,
                  batch, packed);
  }
  if (bytes % 2 == 1)
    return Launch(CopyKernel<uint8_t, kRead>, {batch.count, bytes}, batch.stream, batch, packed);
  return Launch(CopyKernel<uint16_t, kRead>, {batch.count, bytes / 2}, batch.stream, batch, packed);
}

}  // namespace

// A row's partial sums, and its scale or its rate.
size_t UpdateScratchBytes(const UpdateRule& rule) {
  if (rule.gradient.max_norm != 0) return kPartialSums * sizeof(double) + sizeof(float);
  const bool is_row_wise =
      std::visit([](auto one) { return RowWiseRule<decltype(one)>; }, rule.step);
  return is_row_wise ? (kPartialSums + 1) * sizeof(float) : 0;
}

cudaError_t Initialize(const Batch& batch, const InitRule& rule, StateValues state) {
  return WithAccess(batch.format, batch.count, [&](auto access, Shape shape) {
    return Launch(InitializeKernel<decltype(access)>, shape, batch.stream, batch, Flatten(rule),
                  state);
  });
}

cudaError_t Gather(const Batch& batch, const InitRule& rule, float* out) {
  return WithAccess(batch.format, batch.count, [&](auto access, Shape shape) {
    return Launch(GatherKernel<decltype(access)>, shape, batch.stream, batch, Flatten(rule), out);
  });
}

cudaError_t Pool(const Batch& batch, const InitRule& rule, const Bags& bags, float* out) {
  return WithAccess(batch.format, bags.count, [&](auto access, Shape shape) {
    return Launch(PoolKernel<decltype(access)>, shape, batch.stream, batch, Flatten(rule), bags,
                  out);
  });
}

cudaError_t Assign(const Batch& batch, const float* values) {
  return WithAccess(batch.format, batch.count, [&](auto access, Shape shape) {
    return Launch(AssignKernel<decltype(access)>, shape, batch.stream, batch, values);
  });
}

cudaError_t Update(const Batch& batch, const UpdateRule& rule, float* gradients, float* scratch) {
  if (rule.gradient.changes_anything()) {
    const cudaError_t error = LaunchAdjust(batch, rule.gradient, gradients, scratch);
    if (error != cudaSuccess) return error;
  }
  return std::visit([&](auto one) { return LaunchUpdate(batch, one, gradients, scratch); },
                    rule.step);
}

cudaError_t Read(const Batch& batch, std::byte* out) { return LaunchCopy<true>(batch, out); }

cudaError_t Write(const Batch& batch, const std::byte* in) { return LaunchCopy<false>(batch, in); }

}  // namespace embank::cuda
