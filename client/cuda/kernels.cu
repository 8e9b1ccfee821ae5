#include "client/cuda/kernels.h"
#include "common/cuda/launch.cuh"

namespace embank::cuda {
namespace {

// IDs x (dim / N)
template <size_t N>
__global__ void ExpandKernel(Shape shape, const float* rows, const uint32_t* sources, float* out) {
  ForEachPack(shape, [&](size_t row, unsigned pack) {
    At<Pack<float, N>>(out, row * shape.packs + pack) =
        At<Pack<float, N>>(rows, size_t{sources[row]} * shape.packs + pack);
  });
}

// A hot ID's gradients must be added in their order, to give the host's bits. But the time goes
// into waiting for memory, and the loads need no order.
constexpr size_t kLoadsInFlight = 8;

// distinct IDs x (dim / N)
template <size_t N>
__global__ void SumKernel(Shape shape, const float* rows, const uint32_t* starts,
                          const uint32_t* positions, float* out) {
  ForEachPack(shape, [&](size_t group, unsigned pack) {
    const auto row = [&](size_t i) {
      return At<Pack<float, N>>(rows, size_t{positions[i]} * shape.packs + pack);
    };
    Pack<float, N> sum = row(starts[group]);
    const size_t end = starts[group + 1];
    const auto add = [&](const Pack<float, N>& next) {
      for (size_t c = 0; c < N; ++c) sum.at[c] += next.at[c];
    };
    size_t i = starts[group] + 1;
    for (; i + kLoadsInFlight <= end; i += kLoadsInFlight) {
      Pack<Pack<float, N>, kLoadsInFlight> loaded;
      for (size_t k = 0; k < kLoadsInFlight; ++k) loaded.at[k] = row(i + k);
      for (size_t k = 0; k < kLoadsInFlight; ++k) add(loaded.at[k]);
    }
    for (; i < end; ++i) add(row(i));
    At<Pack<float, N>>(out, group * shape.packs + pack) = sum;
  });
}

// The caller's array may start anywhere.
bool IsWide(const float* rows, const float* out, size_t dim) {
  return dim % 4 == 0 &&
         (reinterpret_cast<uintptr_t>(rows) | reinterpret_cast<uintptr_t>(out)) % 16 == 0;
}

}  // namespace

cudaError_t ExpandRows(const float* rows, const uint32_t* sources, size_t count, size_t dim,
                       float* out, cudaStream_t stream) {
  const bool wide = IsWide(rows, out, dim);
  return Launch(wide ? ExpandKernel<4> : ExpandKernel<1>,
                {count, static_cast<unsigned>(wide ? dim / 4 : dim)}, stream, rows, sources, out);
}

cudaError_t SumRows(const float* rows, const uint32_t* starts, const uint32_t* positions,
                    size_t groups, size_t dim, float* out, cudaStream_t stream) {
  const bool wide = IsWide(rows, out, dim);
  return Launch(wide ? SumKernel<4> : SumKernel<1>,
                {groups, static_cast<unsigned>(wide ? dim / 4 : dim)}, stream, rows, starts,
                positions, out);
}

}  // namespace embank::cuda
