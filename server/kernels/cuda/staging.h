// The way between the host and a GPU's kernels: memory that is taken once, and used by every
// request.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <span>
#include <vector>

#include "common/cuda/resources.h"

namespace embank::cuda {

// A stream, with pinned host memory and device memory that mirror each other. For each chunk of a
// request: Put the inputs, Send, Reserve the outputs, launch, Fetch, and later Wait.
class Stage {
 public:
  // What a chunk may use. It holds the largest record, and is small enough that a typical request
  // takes several chunks, whose copies and kernels then overlap.
  static constexpr size_t kBytes = size_t{1} << 20;

  explicit Stage(cudaError_t& error)
      : stream_(CreateStream(error)),
        host_(AllocatePinned(kBytes + kPadding, error)),
        device_(AllocateOnDevice(kBytes + kPadding, error)) {}

  cudaStream_t stream() const { return stream_.get(); }

  // These return addresses on the device. An empty list gives null.
  template <typename T>
  T* Reserve(size_t count) {
    std::byte* const start = device_.get() + used_;
    used_ += (count * sizeof(T) + 15) / 16 * 16;
    return count == 0 ? nullptr : reinterpret_cast<T*>(start);
  }

  template <typename T>
  const T* Put(std::span<const T> items) {
    T* const start = Reserve<T>(items.size());
    if (start != nullptr)
      memcpy(OnHost(static_cast<const void*>(start)), std::as_bytes(items).data(),
             items.size_bytes());
    return start;
  }

  std::byte* PutRows(std::span<const std::byte* const> rows, size_t row_bytes) {
    auto* const start = Reserve<std::byte>(rows.size() * row_bytes);
    for (size_t i = 0; i < rows.size(); ++i)
      memcpy(OnHost(start) + i * row_bytes, rows[i], row_bytes);
    return start;
  }

  cudaError_t Send() {
    return cudaMemcpyAsync(device_.get(), host_.get(), used_, cudaMemcpyHostToDevice, stream());
  }

  cudaError_t Fetch(const void* start, size_t bytes) {
    fetched_ = OnHost(start);
    return cudaMemcpyAsync(fetched_, start, bytes, cudaMemcpyDeviceToHost, stream());
  }

  // Ends the chunk. What it fetched can then be read, until the next Put.
  cudaError_t Wait() {
    used_ = 0;
    return cudaStreamSynchronize(stream());
  }

  const std::byte* fetched() const { return fetched_; }

 private:
  static constexpr size_t kPadding = 256;  // For aligning a chunk's few arrays.

  std::byte* OnHost(const void* on_device) const {
    return host_.get() + (static_cast<const std::byte*>(on_device) - device_.get());
  }

  Stream stream_;
  PinnedBytes host_;
  DeviceBytes device_;
  size_t used_ = 0;
  std::byte* fetched_ = nullptr;
};

// One request's stages, which it uses in turn.
using StageRing = std::array<Stage, 3>;

// Lends each request a ring, and makes further ones wait. Thread-safe.
class StagePool {
 public:
  static constexpr size_t kRings = 8;  // For two requests, on four threads each.

  class Lease {
   public:
    explicit Lease(StagePool& pool) : pool_(pool) {
      std::unique_lock lock(pool.mutex_);
      pool.returned_.wait(lock, [&] { return !pool.idle_.empty(); });
      ring_ = std::move(pool.idle_.back());
      pool.idle_.pop_back();
    }

    ~Lease() {
      std::lock_guard lock(pool_.mutex_);
      pool_.idle_.push_back(std::move(ring_));
      pool_.returned_.notify_one();
    }

    StageRing& operator*() const { return *ring_; }

   private:
    StagePool& pool_;
    std::unique_ptr<StageRing> ring_;
  };

  explicit StagePool(cudaError_t& error) {
    while (idle_.size() < kRings)
      idle_.emplace_back(new StageRing{Stage(error), Stage(error), Stage(error)});
  }

 private:
  // It guards idle_. It has no annotations, because this folder must build without Abseil.
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<StageRing>> idle_;
};

}  // namespace embank::cuda
