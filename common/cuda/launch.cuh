// How every kernel is launched and walks its rows.
//
// Kernels use no shared memory and no communication among threads, which lets tests run the same
// source on a CPU.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>

namespace embank::cuda {

// N values that move in as few accesses as their alignment allows.
template <typename T, size_t N, size_t kAlignment = std::min<size_t>(N * sizeof(T), 16)>
struct alignas(kAlignment) Pack {
  T at[N];  // NOLINT(modernize-avoid-c-arrays): std::array's members are not device functions.
};

// The `index`th P in global memory from `start`.
template <typename P>
__device__ __forceinline__ P& At(const void* start, size_t index) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(start));
#endif
  return static_cast<P*>(const_cast<void*>(start))[index];
}

// `rows` rows of `packs` accesses each. Neighbouring threads take neighbouring packs.
struct Shape {
  size_t rows;
  unsigned packs;
};

// Calls body(row, pack) for this thread's share of `shape`.
template <typename Body>
__device__ __forceinline__ void ForEachPack(Shape shape, Body body) {
  const size_t stride = size_t{gridDim.x} * blockDim.y;
  for (size_t row = size_t{blockIdx.x} * blockDim.y + threadIdx.y; row < shape.rows;
       row += stride) {
    for (unsigned pack = threadIdx.x; pack < shape.packs; pack += blockDim.x) body(row, pack);
  }
}

// Starts `kernel(shape, arguments...)`.
template <typename... Parameters, typename... Arguments>
cudaError_t Launch(void (*kernel)(Shape, Parameters...), Shape shape, cudaStream_t stream,
                   Arguments... arguments) {
  constexpr unsigned kThreads = 256;
  constexpr size_t kMostBlocks = size_t{1} << 16;
  if (shape.rows == 0) return cudaSuccess;
  const unsigned across = std::min(shape.packs, kThreads);
  const unsigned down = kThreads / across;
  cudaLaunchConfig_t config = {};
  config.gridDim =
      dim3(static_cast<unsigned>(std::min((shape.rows + down - 1) / down, kMostBlocks)));
  config.blockDim = dim3(across, down);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, shape, arguments...);
}

}  // namespace embank::cuda
