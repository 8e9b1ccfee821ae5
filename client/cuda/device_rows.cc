#include <cmath>
#include <cstring>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/device_rows.h>

#include "client/connection/connection.h"
#include "client/cuda/kernels.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/cuda/resources.h"
#include "common/rows/row_ops.h"

namespace embank {
namespace {

absl::Status Check(const Table& table, cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  return AboutTable(table.name(), absl::InternalError(absl::StrCat("the trainer's GPU failed: ",
                                                                   cudaGetErrorString(error))));
}

// A pointer to the host or to another GPU would end the whole CUDA context, and not just this call.
absl::Status CheckArguments(const Table& table, absl::Span<const int64_t> ids, const float* rows) {
  if (internal::TableAccess::StrideOf(table) != 0)
    return AboutTable(table.name(), absl::InvalidArgumentError(
                                        "rows on a GPU must lie end to end, without a stride"));
  EMBANK_RETURN_IF_ERROR(AboutTable(
      table.name(), internal::CheckBatchIds(ids, *internal::TableAccess::StateOf(table))));
  if (ids.empty()) return absl::OkStatus();
  cudaPointerAttributes attributes = {};
  EMBANK_RETURN_IF_ERROR(Check(table, cudaPointerGetAttributes(&attributes, rows)));
  int current = 0;
  EMBANK_RETURN_IF_ERROR(Check(table, cudaGetDevice(&current)));
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != current) {
    return AboutTable(table.name(), absl::InvalidArgumentError(absl::StrCat(
                                        "the rows are on cuda:", attributes.device,
                                        ", but this thread's device is cuda:", current)));
  }
  if (attributes.type != cudaMemoryTypeUnregistered) return absl::OkStatus();
  return AboutTable(
      table.name(),
      absl::InvalidArgumentError(
          "the rows are not in device memory; for host memory, call the table itself"));
}

size_t Bytes(const std::vector<uint32_t>& items) { return items.size() * sizeof(uint32_t); }

}  // namespace

// Pinned and device memory that mirror each other: the distinct rows, and then indices.
struct DeviceRows::Buffers {
  cuda::PinnedBytes host;
  cuda::DeviceBytes device;
  size_t bytes = 0;
  cuda::Event last_use;

  ~Buffers() {
    if (last_use) cudaEventSynchronize(last_use.get());
  }

  // Makes sure that there is room for a batch of `ids`, and that the GPU has done with it.
  absl::Status Claim(const Table& table, size_t ids) {
    // As if no ID repeated, so that a batch size that has fitted once always does.
    const size_t needed =
        ids * (table.dim() * sizeof(float) + 2 * sizeof(uint32_t)) + sizeof(uint32_t);
    cudaError_t error = cudaSuccess;
    if (!last_use) last_use = cuda::CreateEvent(error);
    cuda::Try(error, [&] { return cudaEventSynchronize(last_use.get()); });
    if (needed > bytes && error == cudaSuccess) {
      host.reset();
      device.reset();
      host = cuda::AllocatePinned(needed, error);
      device = cuda::AllocateOnDevice(needed, error);
      bytes = error == cudaSuccess ? needed : 0;
    }
    if (error != cudaErrorMemoryAllocation) return Check(table, error);
    size_t free = 0;
    size_t total = 0;
    cudaMemGetInfo(&free, &total);
    const auto format = [](size_t count) { return FormatBytes(static_cast<double>(count)); };
    return AboutTable(table.name(),
                      absl::ResourceExhaustedError(absl::StrCat(
                          "the batch needs ", format(needed),
                          " of pinned memory and as much on the trainer's GPU, which has ",
                          format(free), " of ", format(total), " free; use a smaller batch")));
  }

  absl::Span<float> HostRows(size_t row_bytes) const {
    return {reinterpret_cast<float*>(host.get()), row_bytes / sizeof(float)};
  }
  float* rows_on_device() const { return reinterpret_cast<float*>(device.get()); }

  // Returns where the indices will be on the device.
  const uint32_t* Put(size_t offset, const std::vector<uint32_t>& indices) const {
    memcpy(host.get() + offset, indices.data(), Bytes(indices));
    return reinterpret_cast<const uint32_t*>(device.get() + offset);
  }

  cudaError_t Send(size_t offset, size_t count, cudaStream_t stream) const {
    return cudaMemcpyAsync(device.get() + offset, host.get() + offset, count,
                           cudaMemcpyHostToDevice, stream);
  }
};

DeviceRows::DeviceRows() : buffers_(std::make_unique<Buffers>()) {}
DeviceRows::DeviceRows(DeviceRows&& other) noexcept = default;
DeviceRows& DeviceRows::operator=(DeviceRows&& other) noexcept = default;
DeviceRows::~DeviceRows() = default;

size_t DeviceRows::device_bytes() const { return buffers_->bytes; }

absl::Status DeviceRows::Lookup(const Table& table, absl::Span<const int64_t> ids, float* out,
                                CUstream_st* stream) {
  EMBANK_RETURN_IF_ERROR(CheckArguments(table, ids, out));
  if (ids.empty()) return table.Lookup({}, {});
  return CatchExhaustion("the client", [&] {
    const Deduped deduped = Dedup(ids);
    const size_t row_bytes = deduped.ids.size() * table.dim() * sizeof(float);
    const size_t bytes = row_bytes + Bytes(deduped.inverse);
    EMBANK_RETURN_IF_ERROR(buffers_->Claim(table, ids.size()));
    EMBANK_RETURN_IF_ERROR(table.Lookup(deduped.ids, buffers_->HostRows(row_bytes)));
    const uint32_t* const sources = buffers_->Put(row_bytes, deduped.inverse);
    EMBANK_RETURN_IF_ERROR(Check(table, buffers_->Send(0, bytes, stream)));
    EMBANK_RETURN_IF_ERROR(Check(table, cuda::ExpandRows(buffers_->rows_on_device(), sources,
                                                         ids.size(), table.dim(), out, stream)));
    return Check(table, cudaEventRecord(buffers_->last_use.get(), stream));
  });
}

absl::Status DeviceRows::Update(const Table& table, absl::Span<const int64_t> ids,
                                const float* gradients, CUstream_st* stream,
                                UpdateOptions options) {
  EMBANK_RETURN_IF_ERROR(CheckArguments(table, ids, gradients));
  if (ids.empty()) return table.Update({}, {}, options);
  const auto fetch = [&](absl::Span<float> to, const float* from) {
    EMBANK_RETURN_IF_ERROR(Check(table, cudaMemcpyAsync(to.data(), from, to.size() * sizeof(float),
                                                        cudaMemcpyDeviceToHost, stream)));
    return Check(table, cudaStreamSynchronize(stream));
  };
  return CatchExhaustion("the client", [&] {
    const Deduped deduped = Dedup(ids);
    const Repeats repeats = GroupRepeats(deduped);
    const size_t row_bytes = deduped.ids.size() * table.dim() * sizeof(float);
    const size_t index_bytes = Bytes(repeats.starts) + Bytes(repeats.positions);
    EMBANK_RETURN_IF_ERROR(buffers_->Claim(table, ids.size()));
    const uint32_t* const starts = buffers_->Put(row_bytes, repeats.starts);
    const uint32_t* const positions =
        buffers_->Put(row_bytes + Bytes(repeats.starts), repeats.positions);
    EMBANK_RETURN_IF_ERROR(Check(table, buffers_->Send(row_bytes, index_bytes, stream)));
    EMBANK_RETURN_IF_ERROR(
        Check(table, cuda::SumRows(gradients, starts, positions, deduped.ids.size(), table.dim(),
                                   buffers_->rows_on_device(), stream)));
    const absl::Span<float> sums = buffers_->HostRows(row_bytes);
    EMBANK_RETURN_IF_ERROR(fetch(sums, buffers_->rows_on_device()));
    if (std::isfinite(MaxMagnitude(sums))) return table.Update(deduped.ids, sums, options);

    // The table will refuse these too, and can then name the caller's own position.
    std::vector<float> all(ids.size() * table.dim());
    EMBANK_RETURN_IF_ERROR(fetch(absl::MakeSpan(all), gradients));
    return table.Update(ids, all, options);
  });
}

}  // namespace embank
