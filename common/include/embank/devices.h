// This machine's GPUs, as the driver's NVML library reports them. It creates no CUDA context.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace embank {

// Memory is in bytes, and total = reserved + used + free.
struct Gpu {
  std::string device;  // "cuda:N", as this process would name it.
  std::string name;
  std::string uuid;
  int64_t total = 0;
  std::optional<int64_t> reserved;  // By the driver. Old ones count it as used.
  int64_t used = 0;
  int64_t free = 0;
};

struct GpuList {
  std::vector<Gpu> gpus;
  std::vector<std::string> notes;  // Why a GPU is missing, or has less to use than it seems to.
};

// Those that CUDA_VISIBLE_DEVICES leaves, in its order. Without a driver there are none.
GpuList ListGpus();

}  // namespace embank
