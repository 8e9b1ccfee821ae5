#include "tests/standin/cuda_runtime.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

struct CUstream_st {  // NOLINT(readability-identifier-naming)
  std::vector<std::function<void()>> queued;
};

struct CUevent_st {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
};

namespace standin {
namespace {

constexpr int kDevices = 2;
constexpr int64_t kTotalBytes = int64_t{16} << 30;
constexpr size_t kPage = 4096;

using Blocks = std::map<const char*, size_t>;  // From start to size.

struct State {
  std::mutex mutex;  // Guards all below, and the kernels' built-in variables.
  Blocks device;
  Blocks pinned;
  CUstream_st default_stream;
  std::set<cudaStream_t> streams;
  Counts counts;
  int64_t fail_after = -1;
  bool broken = false;
  int64_t held_by_others = 0;
};

State& Global() {
  static auto* const state = new State;
  return *state;
}

// Runs one call of the runtime.
template <typename Call>
cudaError_t Enter(Call call) {
  State& state = Global();
  std::lock_guard lock(state.mutex);
  if (const char* path = std::getenv("EMBANK_STANDIN")) {
    std::string word;
    std::ifstream(path) >> word;
    state.broken = state.broken || word == "fail";
    state.held_by_others = std::strtoll(word.c_str(), nullptr, 10);
  }
  return state.broken ? cudaErrorECCUncorrectable : call(state);
}

int64_t FreeBytes(const State& state) {
  return std::max<int64_t>(kTotalBytes - state.held_by_others - state.counts.device_bytes, 0);
}

template <typename Make>
cudaError_t Allocate(size_t device_bytes, Make make) {
  return Enter([&](State& state) {
    ++state.counts.allocations;
    if (state.fail_after-- == 0 || std::cmp_greater(device_bytes, FreeBytes(state)))
      return cudaErrorMemoryAllocation;
    ++state.counts.live_objects;
    make(state);
    return cudaSuccess;
  });
}

bool Holds(const Blocks& blocks, const void* start, size_t bytes) {
  const char* const first = static_cast<const char*>(start);
  const auto after = blocks.upper_bound(first);
  return after != blocks.begin() &&
         first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

// The pages of a block, without its guard page.
std::pair<char*, size_t> PagesOf(const char* start, size_t bytes) {
  const size_t lead = reinterpret_cast<uintptr_t>(start) % kPage;
  return {const_cast<char*>(start) - lead, (lead + bytes + kPage - 1) / kPage * kPage};
}

void Protect(const State& state, int protection) {
  for (const auto& [start, bytes] : state.device) {
    const auto [pages, size] = PagesOf(start, bytes);
    mprotect(pages, size, protection);
  }
}

CUstream_st& StreamOf(State& state, cudaStream_t stream) {
  return stream == nullptr ? state.default_stream : *stream;
}

cudaError_t Drain(State& state, cudaStream_t stream) {
  const std::vector<std::function<void()>> queued =
      std::exchange(StreamOf(state, stream).queued, {});
  if (queued.empty()) return cudaSuccess;
  Protect(state, PROT_READ | PROT_WRITE);
  for (const auto& work : queued) work();
  Protect(state, PROT_NONE);
  return cudaSuccess;
}

// Releasing works on a broken device too, so that leaks show there.
template <typename Undo>
cudaError_t Release(Undo undo) {
  std::lock_guard lock(Global().mutex);
  --Global().counts.live_objects;
  undo(Global());
  return cudaSuccess;
}

}  // namespace

Counts Count() {
  std::lock_guard lock(Global().mutex);
  return Global().counts;
}

void FailAllocationAfter(int64_t count) {
  std::lock_guard lock(Global().mutex);
  Global().fail_after = count;
}

void SetBroken(bool broken) {
  std::lock_guard lock(Global().mutex);
  Global().broken = broken;
}

cudaError_t Launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  return Enter([&](State& state) {
    const unsigned threads = config.blockDim.x * config.blockDim.y;
    if (threads == 0 || threads > 1024 || config.gridDim.x == 0 || config.gridDim.y != 1)
      return cudaErrorInvalidValue;
    ++state.counts.launches;
    StreamOf(state, config.stream).queued.emplace_back([config, thread] {
      // Fewer blocks than were asked for, so that every loop over the grid goes round.
      gridDim = std::min(config.gridDim.x, 3U);
      blockDim = config.blockDim;
      for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) {
        for (threadIdx.y = blockDim.y; threadIdx.y-- > 0;) {
          for (threadIdx.x = blockDim.x; threadIdx.x-- > 0;) thread();
        }
      }
    });
    return cudaSuccess;
  });
}

}  // namespace standin

using namespace standin;  // NOLINT(google-build-using-namespace)

const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaErrorECCUncorrectable ? "cudaErrorECCUncorrectable" : "cudaError";
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorECCUncorrectable ? "uncorrectable ECC error" : "invalid argument";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return cudaSuccess;
}

// All devices share one memory, which says that it is on the first.
static thread_local int current_device = 0;

cudaError_t cudaSetDevice(int index) {
  if (index < 0 || index >= kDevices) return cudaErrorInvalidValue;
  current_device = index;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* index) {
  *index = current_device;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Enter([&](State& state) {
    *free = FreeBytes(state);
    *total = kTotalBytes;
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
  return Allocate(bytes, [&](State& state) {
    const size_t aligned = (bytes + 15) / 16 * 16;
    const size_t size = (aligned + kPage - 1) / kPage * kPage;
    auto* const pages = static_cast<char*>(
        mmap(nullptr, size + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    // Memory comes uninitialized. A large block is left untouched, so that it costs nothing until
    // it is used.
    if (size <= size_t{4} << 20) {
      mprotect(pages, size, PROT_WRITE);
      memset(pages, 0xff, size);
      mprotect(pages, size, PROT_NONE);
    }
    *start = pages + size - aligned;
    state.device[pages + size - aligned] = bytes;
    state.counts.device_bytes += static_cast<int64_t>(bytes);
  });
}

cudaError_t cudaFree(void* start) {
  return Release([&](State& state) {
    const size_t bytes = state.device.extract(static_cast<char*>(start)).mapped();
    const auto [pages, size] = PagesOf(static_cast<char*>(start), bytes);
    munmap(pages, size + kPage);
    state.counts.device_bytes -= static_cast<int64_t>(bytes);
  });
}

cudaError_t cudaMallocHost(void** start, size_t bytes) {
  return Allocate(0, [&](State& state) {
    state.pinned[static_cast<char*>(*start = std::malloc(bytes))] = bytes;
  });
}

cudaError_t cudaFreeHost(void* start) {
  return Release([&](State& state) {
    state.pinned.erase(static_cast<char*>(start));
    std::free(start);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return Enter([&](State& state) {
    attributes->device = 0;
    attributes->type =
        Holds(state.pinned, pointer, 1) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
    if (Holds(state.device, pointer, 1)) attributes->type = cudaMemoryTypeDevice;
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Enter([&](State& state) {
    const bool up = kind == cudaMemcpyHostToDevice;
    if (!Holds(state.device, up ? to : from, bytes)) return cudaErrorInvalidValue;
    state.counts.copied_bytes += static_cast<int64_t>(bytes);
    StreamOf(state, stream).queued.emplace_back([=] { memcpy(to, from, bytes); });
    // As with the real one, memory that is not pinned makes the call wait.
    return Holds(state.pinned, up ? from : to, bytes) ? cudaSuccess : Drain(state, stream);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return Allocate(0, [&](State& state) { state.streams.insert(*stream = new CUstream_st); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Enter([&](State& state) { return Drain(state, stream); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Release([&](State& state) {
    state.streams.erase(stream);
    delete stream;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return Allocate(0, [&](State& /*state*/) { *event = new CUevent_st; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Enter([&](State& /*state*/) {
    event->stream = stream;
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Enter([&](State& state) {
    return Drain(state, state.streams.contains(event->stream) ? event->stream : nullptr);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Release([&](State& /*state*/) { delete event; });
}
