// Lookups into a trainer's GPU, and updates from it. Link embank::cuda.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include <absl/status/status.h>
#include <absl/types/span.h>
#include <embank/table.h>

struct CUstream_st;  // cudaStream_t is a pointer to this.

namespace embank {

// Carries batches between tables and the current CUDA device. Only a batch's distinct rows cross
// the bus, and the bits are those of Table's own calls. IDs are in host memory; rows are in device
// memory, ids.size() x dim floats.
//
// It keeps pinned and device buffers for the largest batch so far, and fails with
// RESOURCE_EXHAUSTED if they cannot grow. Use it from one thread at a time, and with one device.
class DeviceRows {
 public:
  DeviceRows();
  DeviceRows(DeviceRows&& other) noexcept;
  DeviceRows& operator=(DeviceRows&& other) noexcept;
  ~DeviceRows();  // Waits for the work that it has queued.

  // `out` is ready for what is queued on `stream` next. It waits for the shards, and for the GPU to
  // finish this object's last call, so give each table of a step its own DeviceRows.
  absl::Status Lookup(const Table& table, absl::Span<const int64_t> ids, float* out,
                      CUstream_st* stream);

  // Reads `gradients` after what is already queued on `stream`, and waits for the shards.
  absl::Status Update(const Table& table, absl::Span<const int64_t> ids, const float* gradients,
                      CUstream_st* stream, UpdateOptions options = {});

  size_t device_bytes() const;

 private:
  struct Buffers;
  std::unique_ptr<Buffers> buffers_;
};

}  // namespace embank
