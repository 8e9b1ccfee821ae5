// A stand-in for the CUDA runtime, so that g++ can build embank's GPU code and a CPU can run it.
//
// It is stricter than a GPU where that shows mistakes: queued work waits for a sync, threads run
// one at a time in reverse order, device memory is unreadable in between and ends at a guard page,
// and allocations can be made to fail. It checks logic, not races or speed, and it never ships.
// What it lacks, such as managed memory and a device-wide sync, embank must not use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <tuple>

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier,performance-enum-size):
// NVIDIA's names.
#define __global__
#define __device__
#define __forceinline__ inline
#define CUDART_VERSION 13000

struct dim3 {
  // NOLINTNEXTLINE(google-explicit-constructor): as in CUDA, a number converts.
  constexpr dim3(unsigned across = 1, unsigned down = 1) noexcept : x(across), y(down) {}
  unsigned x;
  unsigned y;
};

inline dim3 gridDim, blockDim, blockIdx, threadIdx;

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorECCUncorrectable = 214,
};
enum cudaMemcpyKind {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3
};
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice };
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaSetDevice(int index);
cudaError_t cudaGetDevice(int* index);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** start, size_t bytes);
cudaError_t cudaFree(void* start);
cudaError_t cudaMallocHost(void** start, size_t bytes);
cudaError_t cudaFreeHost(void* start);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventDestroy(cudaEvent_t event);
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier,performance-enum-size)

// There are two GPUs, which share 16 GiB. A test steers another process's through the file that
// EMBANK_STANDIN names: a number there is how many bytes other processes hold, and "fail" breaks
// it.
namespace standin {

struct Counts {
  int64_t allocations = 0;  // Of memory, streams and events, with those that failed.
  int64_t launches = 0;
  int64_t copied_bytes = 0;
  int64_t device_bytes = 0;  // Held now, as is the next.
  int64_t live_objects = 0;
};

Counts Count();

// Makes the allocation after the next `count` fail, once; a negative count cancels that.
void FailAllocationAfter(int64_t count);

// Makes every call fail from now on, or work again.
void SetBroken(bool broken);

cudaError_t Launch(const cudaLaunchConfig_t& config, std::function<void()> thread);

}  // namespace standin

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(  // NOLINT(readability-identifier-naming)
    const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
  return standin::Launch(*config, [kernel, copies = std::tuple<Parameters...>(arguments...)] {
    std::apply(kernel, copies);
  });
}
