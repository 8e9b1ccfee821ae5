#include "server/kernels/device.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "common/base/buffer.h"
#include "common/base/pages.h"
#include "common/rows/codec.h"
#include "common/rows/prefetch.h"
#include "server/kernels/cpu/kernels.h"

namespace embank {
namespace {

// Calls `kernel` on `records`, with each null one replaced by a copy of its initial weights.
template <typename Kernel>
void WithInitialValues(RecordFormat format, Records records, const InitialValues& initial,
                       Kernel kernel) {
  if (initial.keys.empty()) return kernel(records);
  format.record_bytes = format.weight_bytes;
  const size_t count = std::count(records.begin(), records.end(), nullptr);
  const Buffer scratch = AllocateBuffer(count * format.weight_bytes);
  std::vector<std::byte*> all(records.begin(), records.end());
  std::vector<std::byte*> copies;
  std::vector<uint64_t> keys;
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i] != nullptr) continue;
    all[i] = copies.emplace_back(scratch.get() + keys.size() * format.weight_bytes);
    keys.push_back(initial.keys[i]);
  }
  cpu::Initialize(format, initial.rule, {}, copies, keys);
  kernel(all);
}

class Host final : public Device {
 public:
  std::string name() const override { return "cpu"; }
  bool is_host() const override { return true; }
  std::string failure() const override { return ""; }

  Memory Allocate(size_t bytes, std::string& refusal) override {
    absl::StatusOr<Pages> pages = MapPages(bytes);
    if (pages.ok()) return *std::move(pages);
    refusal = std::string(pages.status().message());
    return nullptr;
  }

  void Initialize(const RecordFormat& format, const InitialValues& initial, StateValues state,
                  Records records) override {
    cpu::Initialize(format, initial.rule, state, records, initial.keys);
  }

  void Gather(const RecordFormat& format, Records records, const InitialValues& initial,
              OutRows out) override {
    WithInitialValues(format, records, initial, [&](Records all) {
      DecodeRows(format.dtype, format.dim, {all.data(), all.size()}, out);
    });
  }

  void Pool(const RecordFormat& format, Records records, const InitialValues& initial,
            std::span<const uint32_t> bags, std::span<const float> scales,
            std::byte* out) override {
    absl::InlinedVector<std::byte*, 32> sums(bags.size());
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = out + bags[i] * format.dim * sizeof(float);
    WithInitialValues(format, records, initial,
                      [&](Records all) { cpu::Accumulate(format, all, scales, sums); });
  }

  void Assign(const RecordFormat& format, Records records, InRows values) override {
    EncodeRows(format.dtype, format.dim, values, records);
  }

  void Update(const RecordFormat& format, const UpdateRule& rule, Records records, InRows gradients,
              std::span<const uint64_t> keys) override {
    cpu::Update(format, rule, records, gradients, keys);
  }

  void Read(const RecordFormat& format, Records records, OutRows out) override {
    const RowPrefetcher prefetcher(format.record_bytes);
    for (size_t i = 0; i < records.size(); ++i) {
      prefetcher.Ahead(records, i);
      memcpy(out[i], records[i], format.record_bytes);
    }
  }

  void Write(const RecordFormat& format, Records records, InRows in) override {
    const RowPrefetcher prefetcher(format.record_bytes);
    for (size_t i = 0; i < records.size(); ++i) {
      prefetcher.Ahead(records, i);
      memcpy(records[i], in[i], format.record_bytes);
    }
  }
};

}  // namespace

Device& HostDevice() {
  static auto* const host = new Host;
  return *host;
}

}  // namespace embank
