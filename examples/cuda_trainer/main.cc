// Learns which users like which items, from made-up data. The table is on the shards; the GPU holds
// one batch, however many rows there are.
//
//   embank local --shards 2 -- cuda_trainer [ROWS]
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include <absl/strings/numbers.h>
#include <embank/client.h>
#include <embank/device_rows.h>

#include "model.h"

namespace {

constexpr int kSamples = 4096;
constexpr int kSteps = 200;
constexpr size_t kIds = size_t{kSamples} * kIdsPerSample;

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

void Check(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

// Users have even IDs and items odd ones, and low ones are commonest. Each has a hidden taste, and
// a user likes the items that share it.
void MakeBatch(int64_t rows, std::mt19937_64& random, std::vector<int64_t>& ids,
               std::vector<float>& labels) {
  const auto taste = [](int64_t id) {
    return static_cast<uint64_t>(id) * 0x9e3779b97f4a7c15 >> 63;
  };
  std::uniform_real_distribution<double> exponent(0, std::log(rows / 2));
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] =
        2 * (static_cast<int64_t>(std::exp(exponent(random))) - 1) + static_cast<int64_t>(i % 2);
  }
  for (size_t i = 0; i < labels.size(); ++i)
    labels[i] = taste(ids[2 * i]) == taste(ids[2 * i + 1]) ? 1 : 0;
}

void Train(int64_t rows) {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  constexpr size_t kBytes = (2 * kIds * kDim + 2 * size_t{kSamples}) * sizeof(float);
  void* memory = nullptr;
  Check(cudaMalloc(&memory, kBytes));
  auto* const batch_rows = static_cast<float*>(memory);
  float* const gradients = batch_rows + kIds * kDim;
  float* const labels = gradients + kIds * kDim;
  float* const losses = labels + kSamples;

  const absl::StatusOr<embank::Client> client = embank::Client::ConnectFromEnvironment();
  Check(client.status());
  const absl::StatusOr<embank::Table> table =
      client->CreateTable({.name = "cuda_trainer",
                           .rows = rows,
                           .dim = kDim,
                           .init = embank::Normal{0.1},
                           .optimizer = embank::Adagrad{.lr = 0.2}},
                          {.replace = true});
  Check(table.status());

  embank::DeviceRows device;
  std::mt19937_64 random(1);
  std::vector<int64_t> ids(kIds);
  std::vector<float> on_host(kSamples);
  for (int step = 0; step <= kSteps; ++step) {
    MakeBatch(rows, random, ids, on_host);
    Check(cudaMemcpyAsync(labels, on_host.data(), kSamples * sizeof(float), cudaMemcpyHostToDevice,
                          stream));
    Check(device.Lookup(*table, ids, batch_rows, stream));
    Check(Backpropagate(kSamples, batch_rows, labels, losses, gradients, stream));
    Check(device.Update(*table, ids, gradients, stream));
    if (step % 40 != 0) continue;
    Check(cudaMemcpyAsync(on_host.data(), losses, kSamples * sizeof(float), cudaMemcpyDeviceToHost,
                          stream));
    Check(cudaStreamSynchronize(stream));
    printf("step %d: loss %.4f\n", step,
           std::accumulate(on_host.begin(), on_host.end(), 0.0) / kSamples);
  }
  printf("table: %.0f KiB on the shards\n", embank::TableBytes(table->spec()) / 1024);
  printf("trainer: %zu KiB on the GPU\n", (kBytes + device.device_bytes()) / 1024);
  Check(cudaFree(memory));
  Check(cudaStreamDestroy(stream));
}

}  // namespace

int main(int argc, char** argv) try {
  int64_t rows = 4'000'000;
  if (argc > 2 || (argc == 2 && (!absl::SimpleAtoi(argv[1], &rows) || rows < 4))) {
    fprintf(stderr, "usage: embank local --shards 2 -- %s [ROWS, at least 4]\n", argv[0]);
    return 2;
  }
  Train(rows);
} catch (const std::exception& error) {
  fprintf(stderr, "cuda_trainer: %s\n", error.what());
  return 1;
}
