// Times the gather and update kernels on rows that are already on the GPU, as a share of what a
// plain copy moves there. It needs nothing but nvcc.
#include "server/kernels/cuda/kernels.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <vector>

#include "common/cuda/resources.h"

namespace embank::cuda {
namespace {

constexpr size_t kRows = size_t{1} << 22;  // They take 336 MB at dim 20, beyond a GPU's cache.
// The first is a typical request. The second shows what the kernels can do.
constexpr std::array<size_t, 2> kBatches = {2048, kRows / 2};

void Must(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(error));
  std::exit(1);
}

DeviceBytes Allocate(size_t bytes) {
  cudaError_t error = cudaSuccess;
  DeviceBytes memory = AllocateOnDevice(bytes, error);
  Must(error);
  return memory;
}

// The median over bursts that each go once through the table, a batch at a time.
double SecondsPerBatch(size_t batch, const std::function<cudaError_t(size_t)>& queue) {
  std::vector<double> seconds;
  while (seconds.size() < 21) {
    const auto start = std::chrono::steady_clock::now();
    for (size_t first = 0; first < kRows; first += batch) Must(queue(first));
    Must(cudaStreamSynchronize(nullptr));
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2] * static_cast<double>(batch) / kRows;
}

// Bytes read and written, for each second.
double CopyBandwidth() {
  constexpr size_t kBytes = size_t{512} << 20;
  const DeviceBytes from = Allocate(kBytes);
  const DeviceBytes to = Allocate(kBytes);
  return 2 * kBytes / SecondsPerBatch(kRows / 2, [&](size_t /*first*/) {
           return cudaMemcpyAsync(to.get(), from.get(), kBytes, cudaMemcpyDeviceToDevice, nullptr);
         });
}

void Measure(size_t count, size_t dim, double bandwidth) {
  const RecordFormat format{DType::kFloat32, dim, 4 * dim, 8 * dim};
  const DeviceBytes table = Allocate(kRows * format.record_bytes);
  const DeviceBytes addresses = Allocate(kRows * sizeof(std::byte*));
  const DeviceBytes rows = Allocate(count * format.weight_bytes);
  std::vector<std::byte*> records(kRows);
  for (size_t i = 0; i < kRows; ++i) records[i] = table.get() + i * format.record_bytes;
  std::shuffle(records.begin(), records.end(), std::mt19937_64(0));
  Must(cudaMemcpyAsync(addresses.get(), static_cast<const void*>(records.data()),
                       kRows * sizeof(std::byte*), cudaMemcpyHostToDevice, nullptr));
  auto* const floats = reinterpret_cast<float*>(rows.get());
  const auto batch = [&](size_t first, const void* keys = nullptr) {
    return Batch{format, reinterpret_cast<std::byte**>(addresses.get()) + first,
                 static_cast<const uint64_t*>(keys), count, nullptr};
  };
  const InitRule init = NormalRule{1, 0};
  for (size_t first = 0; first < kRows; first += count)
    Must(Initialize(batch(first, addresses.get()), init, {0.1F}));

  const auto report = [&](const char* name, size_t bytes_per_row, double seconds) {
    const double rate = static_cast<double>(count * (bytes_per_row + sizeof(std::byte*))) / seconds;
    printf("| %s | %zu | %zu | %.4f | %.0f | %.0f%% |\n", name, count, dim, seconds * 1e3,
           rate / 1e9, 100 * rate / bandwidth);
  };
  report("gather", 2 * format.weight_bytes,
         SecondsPerBatch(count, [&](size_t first) { return Gather(batch(first), init, floats); }));
  report("Adagrad", 2 * format.record_bytes + format.weight_bytes,
         SecondsPerBatch(count, [&](size_t first) {
           return Update(batch(first), {AdagradRule{0.05F, 1e-10F}}, floats, nullptr);
         }));
}

}  // namespace
}  // namespace embank::cuda

int main() {
  using embank::cuda::kBatches, embank::cuda::kRows;
  const double bandwidth = embank::cuda::CopyBandwidth();
  printf("Random rows of %zu, float32. A copy moves %.0f GB/s, read and written.\n\n", kRows,
         bandwidth / 1e9);
  printf("| kernel | rows | dim | ms | GB/s | of a copy |\n|---|---|---|---|---|---|\n");
  for (const size_t count : kBatches) {
    for (const size_t dim : {20, 33, 64, 128}) embank::cuda::Measure(count, dim, bandwidth);
  }
}
