// The kernels over a table's records on a GPU, as server/kernels/device.h describes them.
//
// Every pointer is to device memory, and every array starts on a multiple of 16 bytes. Records lie
// a multiple of their size from such a start. Rows are float32, one after another. Each function
// only queues its work on `stream`.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "server/kernels/rules.h"

namespace embank::cuda {

struct Batch {
  RecordFormat format;
  std::byte* const* records;
  const uint64_t* keys;  // One for each record; null where device.h needs none.
  size_t count;
  cudaStream_t stream;
};

// Bag b is the records from starts[b] to starts[b + 1] - 1.
struct Bags {
  const uint32_t* starts;
  size_t count;
  const float* scales;  // One for each record, or null.
};

// The scratch memory that Update needs for each record.
size_t UpdateScratchBytes(const UpdateRule& rule);

cudaError_t Initialize(const Batch& batch, const InitRule& rule, StateValues state);
cudaError_t Gather(const Batch& batch, const InitRule& rule, float* out);
cudaError_t Pool(const Batch& batch, const InitRule& rule, const Bags& bags, float* out);
cudaError_t Assign(const Batch& batch, const float* values);
// It may overwrite the gradients.
cudaError_t Update(const Batch& batch, const UpdateRule& rule, float* gradients, float* scratch);

// To and from whole records that lie one after another.
cudaError_t Read(const Batch& batch, std::byte* out);
cudaError_t Write(const Batch& batch, const std::byte* in);

}  // namespace embank::cuda
