// Between a row for each ID and a row for each distinct ID, in device memory. Both only queue work.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace embank::cuda {

// Row i of `out` becomes row sources[i] of `rows`.
cudaError_t ExpandRows(const float* rows, const uint32_t* sources, size_t count, size_t dim,
                       float* out, cudaStream_t stream);

// Row g of `out` becomes the sum, from left to right, of the rows at positions[starts[g]] to
// positions[starts[g + 1] - 1]. No group is empty.
cudaError_t SumRows(const float* rows, const uint32_t* starts, const uint32_t* positions,
                    size_t groups, size_t dim, float* out, cudaStream_t stream);

}  // namespace embank::cuda
