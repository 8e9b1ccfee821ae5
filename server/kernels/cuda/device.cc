// Runs the kernels on requests from the host, a chunk at a time.
#include "server/kernels/device.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "server/kernels/cuda/kernels.h"
#include "server/kernels/cuda/staging.h"

namespace embank {
namespace {

using cuda::Stage;

constexpr size_t kAddressAndKeyBytes = sizeof(std::byte*) + sizeof(uint64_t);

std::string Describe(cudaError_t error) {
  return std::string(cudaGetErrorString(error)) + " (" + cudaGetErrorName(error) + ")";
}

std::string Mebibytes(size_t bytes) { return std::to_string((bytes + (1 << 19)) >> 20) + " MiB"; }

using Chunk = Part;  // As much as one stage takes.

cuda::Batch PutBatch(Stage& stage, const RecordFormat& format, Records records,
                     std::span<const uint64_t> keys) {
  return {format, stage.Put(records), stage.Put(keys), records.size(), stage.stream()};
}

void Unpack(const Stage& stage, OutRows out, size_t row_bytes) {
  for (size_t i = 0; i < out.size(); ++i)
    memcpy(out[i], stage.fetched() + i * row_bytes, row_bytes);
}

// A pooled lookup with each bag's records side by side, and no empty bags.
struct SortedBags {
  std::vector<std::byte*> records;
  std::vector<uint64_t> keys;
  std::vector<float> scales;
  std::vector<uint32_t> bags;

  SortedBags(Records all, std::span<const uint64_t> all_keys, std::span<const uint32_t> all_bags,
             std::span<const float> all_scales)
      : records(all.size()), keys(all_keys.size()), scales(all_scales.size()), bags(all.size()) {
    std::vector<uint32_t> next(*std::max_element(all_bags.begin(), all_bags.end()) + size_t{2});
    for (uint32_t bag : all_bags) ++next[bag + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    for (size_t i = 0; i < all.size(); ++i) {
      const uint32_t place = next[all_bags[i]]++;
      records[place] = all[i];
      bags[place] = all_bags[i];
      if (!keys.empty()) keys[place] = all_keys[i];
      if (!scales.empty()) scales[place] = all_scales[i];
    }
  }

  // Where the run that begins at `begin` ends.
  size_t EndOfRun(size_t begin) const {
    const size_t most = std::min(begin + kLongestRun, bags.size());
    size_t end = begin + 1;
    while (end < most && bags[end] == bags[begin]) ++end;
    return end;
  }

  // How many records from `begin` fit in a stage, in whole runs.
  size_t CountFrom(size_t begin, size_t row_bytes) const {
    size_t end = begin;
    for (size_t bytes = 0; end < bags.size();) {
      const size_t next = EndOfRun(end);
      bytes += (next - end) * (kAddressAndKeyBytes + sizeof(float)) + row_bytes + sizeof(uint32_t);
      if (bytes > Stage::kBytes) break;
      end = next;
    }
    return end - begin;
  }
};

class Gpu final : public Device {
 public:
  Gpu(int index, cudaError_t& error) : index_(index), stages_(error) {}

  std::string name() const override { return "cuda:" + std::to_string(index_); }
  bool is_host() const override { return false; }
  std::string failure() const override { return failure_ == cudaSuccess ? "" : Describe(failure_); }

  Memory Allocate(size_t bytes, std::string& refusal) override {
    Check(cudaSetDevice(index_));
    cudaError_t error = failure_;
    cuda::DeviceBytes memory = cuda::AllocateOnDevice(bytes, error);
    if (memory) {
      return {memory.release(), [index = index_](std::byte* start) {
                cudaSetDevice(index);
                cudaFree(start);
              }};
    }
    size_t free = 0;
    size_t total = 0;
    if (Check(error == cudaErrorMemoryAllocation ? cudaMemGetInfo(&free, &total) : error)) {
      refusal = name() + " refused " + Mebibytes(std::max(bytes, size_t{1} << 20)) + " and has " +
                Mebibytes(free) + " of " + Mebibytes(total) +
                " free; `embank devices` shows what is in use";
    } else {
      refusal = name() + " has failed: " + failure();
    }
    return nullptr;
  }

  void Initialize(const RecordFormat& format, const InitialValues& initial, StateValues state,
                  Records records) override {
    ForChunks(records.size(), 0, [&](Stage& stage, Chunk chunk) {
      const cuda::Batch batch = PutBatch(stage, format, chunk.Of(records), chunk.Of(initial.keys));
      return Check(stage.Send()) && Check(cuda::Initialize(batch, initial.rule, state));
    });
  }

  void Gather(const RecordFormat& format, Records records, const InitialValues& initial,
              OutRows out) override {
    const size_t row_bytes = format.dim * sizeof(float);
    const auto start = [&](Stage& stage, Chunk chunk) {
      const cuda::Batch batch = PutBatch(stage, format, chunk.Of(records), chunk.Of(initial.keys));
      if (!Check(stage.Send())) return false;
      auto* const rows = stage.Reserve<float>(chunk.count * format.dim);
      return Check(cuda::Gather(batch, initial.rule, rows)) &&
             Check(stage.Fetch(rows, chunk.count * row_bytes));
    };
    ForChunks(records.size(), row_bytes, start,
              [&](Stage& stage, Chunk chunk) { Unpack(stage, chunk.Of(out), row_bytes); });
  }

  void Pool(const RecordFormat& format, Records records, const InitialValues& initial,
            std::span<const uint32_t> bags, std::span<const float> scales,
            std::byte* out) override {
    if (records.empty()) return;
    const SortedBags sorted(records, initial.keys, bags, scales);
    const size_t row_bytes = format.dim * sizeof(float);
    std::vector<uint32_t> starts;
    starts.reserve(records.size() + 1);
    const auto start = [&](Stage& stage, Chunk chunk) {
      starts.assign(1, 0);
      while (starts.back() < chunk.count)
        starts.push_back(sorted.EndOfRun(chunk.begin + starts.back()) - chunk.begin);
      const cuda::Batch batch = PutBatch(stage, format, chunk.Of(std::span(sorted.records)),
                                         chunk.Of(std::span(sorted.keys)));
      const cuda::Bags on_device{stage.Put<uint32_t>(starts), starts.size() - 1,
                                 stage.Put(chunk.Of(std::span(sorted.scales)))};
      if (!Check(stage.Send())) return false;
      auto* const sums = stage.Reserve<float>(on_device.count * format.dim);
      return Check(cuda::Pool(batch, initial.rule, on_device, sums)) &&
             Check(stage.Fetch(sums, on_device.count * row_bytes));
    };
    const auto finish = [&](Stage& stage, Chunk chunk) {
      const std::byte* sum = stage.fetched();
      for (size_t i = chunk.begin; i < chunk.begin + chunk.count; i = sorted.EndOfRun(i)) {
        std::byte* const row = out + sorted.bags[i] * row_bytes;
        if (i == 0 || sorted.bags[i] != sorted.bags[i - 1]) {
          memcpy(row, sum, row_bytes);
        } else {
          for (size_t c = 0; c < format.dim; ++c)
            Store(row, c, Load<float>(row, c) + Load<float>(sum, c));
        }
        sum += row_bytes;
      }
    };
    Overlap([&](size_t begin) { return sorted.CountFrom(begin, row_bytes); }, start, finish);
  }

  void Assign(const RecordFormat& format, Records records, InRows values) override {
    const size_t row_bytes = format.dim * sizeof(float);
    ForChunks(records.size(), row_bytes, [&](Stage& stage, Chunk chunk) {
      const cuda::Batch batch = PutBatch(stage, format, chunk.Of(records), {});
      const auto* rows = reinterpret_cast<const float*>(stage.PutRows(chunk.Of(values), row_bytes));
      return Check(stage.Send()) && Check(cuda::Assign(batch, rows));
    });
  }

  void Update(const RecordFormat& format, const UpdateRule& rule, Records records, InRows gradients,
              std::span<const uint64_t> keys) override {
    const size_t row_bytes = format.dim * sizeof(float);
    const size_t scratch_bytes = cuda::UpdateScratchBytes(rule);
    ForChunks(records.size(), row_bytes + scratch_bytes, [&](Stage& stage, Chunk chunk) {
      const cuda::Batch batch = PutBatch(stage, format, chunk.Of(records), chunk.Of(keys));
      auto* rows = reinterpret_cast<float*>(stage.PutRows(chunk.Of(gradients), row_bytes));
      if (!Check(stage.Send())) return false;
      return Check(cuda::Update(batch, rule, rows,
                                stage.Reserve<float>(chunk.count * scratch_bytes / sizeof(float))));
    });
  }

  void Read(const RecordFormat& format, Records records, OutRows out) override {
    const auto start = [&](Stage& stage, Chunk chunk) {
      const cuda::Batch batch = PutBatch(stage, format, chunk.Of(records), {});
      if (!Check(stage.Send())) return false;
      auto* const packed = stage.Reserve<std::byte>(chunk.count * format.record_bytes);
      return Check(cuda::Read(batch, packed)) &&
             Check(stage.Fetch(packed, chunk.count * format.record_bytes));
    };
    ForChunks(records.size(), format.record_bytes, start, [&](Stage& stage, Chunk chunk) {
      Unpack(stage, chunk.Of(out), format.record_bytes);
    });
  }

  void Write(const RecordFormat& format, Records records, InRows in) override {
    ForChunks(records.size(), format.record_bytes, [&](Stage& stage, Chunk chunk) {
      const cuda::Batch batch = PutBatch(stage, format, chunk.Of(records), {});
      const std::byte* const packed = stage.PutRows(chunk.Of(in), format.record_bytes);
      return Check(stage.Send()) && Check(cuda::Write(batch, packed));
    });
  }

 private:
  // Whether the device still works. Any error but a refused allocation may have left a row half
  // written, so the first one is final.
  bool Check(cudaError_t error) {
    cudaError_t none = cudaSuccess;
    if (error != cudaSuccess) failure_.compare_exchange_strong(none, error);
    return failure_ == cudaSuccess;
  }

  // Starts chunks on the stages of one ring in turn, until `count_from` gives an empty one, and
  // finishes them in that order, each once its stream has.
  template <typename CountFrom, typename Start, typename Finish>
  void Overlap(CountFrom count_from, Start start, Finish finish) {
    if (!Check(cudaSetDevice(index_))) return;
    size_t begin = 0;
    const cuda::StagePool::Lease ring(stages_);
    std::array<Chunk, std::tuple_size_v<cuda::StageRing>> under_way{};
    for (size_t turn = 0, quiet = 0; quiet < under_way.size();
         turn = (turn + 1) % under_way.size()) {
      Stage& stage = (*ring)[turn];
      Chunk& chunk = under_way[turn];
      if (chunk.count > 0 && Check(stage.Wait())) finish(stage, chunk);
      chunk = {begin, failure_ == cudaSuccess ? count_from(begin) : 0};
      begin += chunk.count;
      if (chunk.count > 0) start(stage, chunk);
      quiet = chunk.count > 0 ? 0 : quiet + 1;
    }
  }

  // Overlap, for `count` records that each need `bytes` of a stage besides an address and a key.
  template <typename Start, typename Finish = void (*)(Stage&, Chunk)>
  void ForChunks(
      size_t count, size_t bytes, Start start, Finish finish = [](Stage&, Chunk) {}) {
    const size_t most = Stage::kBytes / (bytes + kAddressAndKeyBytes);
    if (count > 0)
      Overlap([&](size_t begin) { return std::min(most, count - begin); }, start, finish);
  }

  const int index_;
  cuda::StagePool stages_;
  std::atomic<cudaError_t> failure_ = cudaSuccess;
};

std::string WhyNoGpu(cudaError_t error, int count) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "this machine has no NVIDIA driver, or its container was started without GPUs";
  }
  if (error == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver supports CUDA " + std::to_string(driver / 1000) + "." +
           std::to_string(driver % 1000 / 10) + ", and this embank needs " +
           std::to_string(CUDART_VERSION / 1000) + "; upgrade the driver";
  }
  if (error != cudaSuccess && error != cudaErrorNoDevice) return Describe(error);
  return "CUDA sees " + std::to_string(count) + (count == 1 ? " GPU" : " GPUs") +
         (std::getenv("CUDA_VISIBLE_DEVICES") != nullptr ? " under CUDA_VISIBLE_DEVICES" : "") +
         "; `embank devices` lists them";
}

}  // namespace

OpenedGpu OpenGpu(int index) {
  // A kernel that is loaded on first use needs memory then, in the middle of an update.
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess || index >= count)
    return {nullptr, WhyNoGpu(error, error == cudaSuccess ? count : 0)};

  error = cudaSetDevice(index);
  auto gpu = std::make_unique<Gpu>(index, error);
  size_t free = 0;
  size_t total = 0;
  cuda::Try(error, [&] { return cudaMemGetInfo(&free, &total); });
  if (error != cudaSuccess) return {nullptr, Describe(error)};

  // Shows whether the build has code for this GPU.
  std::byte* const none = nullptr;
  const uint64_t key = 0;
  float value = 0;
  auto* const out = reinterpret_cast<std::byte*>(&value);
  gpu->Gather({DType::kFloat32, 1, sizeof(float), sizeof(float)}, {&none, 1},
              {ConstantRule{1}, {&key, 1}}, {&out, 1});
  if (value != 1) return {nullptr, "its kernels do not run: " + gpu->failure()};
  return {std::move(gpu), "", static_cast<int64_t>(total)};
}

}  // namespace embank
