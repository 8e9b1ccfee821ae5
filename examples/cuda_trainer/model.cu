#include <cmath>
#include <cstddef>

#include "model.h"

namespace {

__global__ void LogisticKernel(int samples, const float* rows, const float* labels, float* losses,
                               float* gradients) {
  for (size_t sample = blockIdx.x * blockDim.x + threadIdx.x; sample < static_cast<size_t>(samples);
       sample += size_t{gridDim.x} * blockDim.x) {
    const size_t user = sample * kIdsPerSample * kDim;
    const size_t item = user + kDim;
    float score = 0;
    for (int c = 0; c < kDim; ++c) score += rows[user + c] * rows[item + c];
    losses[sample] = fmaxf(score, 0) - score * labels[sample] + log1pf(expf(-fabsf(score)));
    const float slope = 1 / (1 + expf(-score)) - labels[sample];
    for (int c = 0; c < kDim; ++c) {
      gradients[user + c] = slope * rows[item + c];
      gradients[item + c] = slope * rows[user + c];
    }
  }
}

}  // namespace

cudaError_t Backpropagate(int samples, const float* rows, const float* labels, float* losses,
                          float* gradients, cudaStream_t stream) {
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3((samples + 127) / 128);
  config.blockDim = dim3(128);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, LogisticKernel, samples, rows, labels, losses, gradients);
}
