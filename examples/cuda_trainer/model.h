#pragma once

#include <cuda_runtime.h>

inline constexpr int kDim = 16;
inline constexpr int kIdsPerSample = 2;

// A logistic model whose score is the dot product of a sample's two rows. All arrays are on the
// device. Queues the work that writes each sample's loss and each row's gradient.
cudaError_t Backpropagate(int samples, const float* rows, const float* labels, float* losses,
                          float* gradients, cudaStream_t stream);
