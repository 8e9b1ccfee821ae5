// Owners of what the CUDA runtime hands out. Each is null if `error` is set.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>

namespace embank::cuda {

template <auto kRelease>
struct Release {
  template <typename Handle>
  void operator()(Handle handle) const {
    kRelease(handle);
  }
};

using DeviceBytes = std::unique_ptr<std::byte, Release<cudaFree>>;
using PinnedBytes = std::unique_ptr<std::byte, Release<cudaFreeHost>>;
using Stream = std::unique_ptr<CUstream_st, Release<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Release<cudaEventDestroy>>;

// Runs `make` unless `error` is already set. The runtime's own note of a failure is cleared.
template <typename Make>
bool Try(cudaError_t& error, Make make) {
  if (error != cudaSuccess) return false;
  error = make();
  if (error != cudaSuccess) cudaGetLastError();
  return error == cudaSuccess;
}

inline DeviceBytes AllocateOnDevice(size_t bytes, cudaError_t& error) {
  void* start = nullptr;
  const bool made = Try(error, [&] { return cudaMalloc(&start, bytes); });
  return DeviceBytes(made ? static_cast<std::byte*>(start) : nullptr);
}

inline PinnedBytes AllocatePinned(size_t bytes, cudaError_t& error) {
  void* start = nullptr;
  const bool made = Try(error, [&] { return cudaMallocHost(&start, bytes); });
  return PinnedBytes(made ? static_cast<std::byte*>(start) : nullptr);
}

inline Stream CreateStream(cudaError_t& error) {
  cudaStream_t stream = nullptr;
  const bool made =
      Try(error, [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); });
  return Stream(made ? stream : nullptr);
}

inline Event CreateEvent(cudaError_t& error) {
  cudaEvent_t event = nullptr;
  const bool made =
      Try(error, [&] { return cudaEventCreateWithFlags(&event, cudaEventDisableTiming); });
  return Event(made ? event : nullptr);
}

}  // namespace embank::cuda
