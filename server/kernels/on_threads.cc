#include "server/kernels/on_threads.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/threads/parallel.h"
#include "server/kernels/wrapped_device.h"

namespace embank {
namespace {

class Threaded final : public WrappedDevice {
 public:
  using WrappedDevice::WrappedDevice;

  void Gather(const RecordFormat& format, Records records, const InitialValues& initial,
              OutRows out) override {
    InParts(records.size(), format.dim * sizeof(float), [&](Part part) {
      inner().Gather(format, part.Of(records), {initial.rule, part.Of(initial.keys)}, part.Of(out));
    });
  }

  void Pool(const RecordFormat& format, Records records, const InitialValues& initial,
            std::span<const uint32_t> bags, std::span<const float> scales,
            std::byte* out) override {
    if (records.empty()) return;
    constexpr size_t kWorkOfARecord = 64;  // As bytes copied: it is sorted, and then packed.
    const size_t count = *std::ranges::max_element(bags) + size_t{1};
    const size_t bag_bytes = format.dim * sizeof(float) + kWorkOfARecord * records.size() / count;
    InParts(count, bag_bytes, [&](Part part) {
      if (part.count == count) return inner().Pool(format, records, initial, bags, scales, out);
      std::vector<uint32_t> places;
      for (uint32_t i = 0; i < bags.size(); ++i) {
        if (bags[i] - part.begin < part.count) places.push_back(i);
      }
      inner().Pool(format, Picked(records, places), {initial.rule, Picked(initial.keys, places)},
                   Picked(bags, places), Picked(scales, places), out);
    });
  }

  void Assign(const RecordFormat& format, Records records, InRows values) override {
    InParts(records.size(), format.dim * sizeof(float),
            [&](Part part) { inner().Assign(format, part.Of(records), part.Of(values)); });
  }

  void Update(const RecordFormat& format, const UpdateRule& rule, Records records, InRows gradients,
              std::span<const uint64_t> keys) override {
    InParts(records.size(), format.dim * sizeof(float), [&](Part part) {
      inner().Update(format, rule, part.Of(records), part.Of(gradients), part.Of(keys));
    });
  }

  void Read(const RecordFormat& format, Records records, OutRows out) override {
    InParts(records.size(), format.record_bytes,
            [&](Part part) { inner().Read(format, part.Of(records), part.Of(out)); });
  }

  void Write(const RecordFormat& format, Records records, InRows in) override {
    InParts(records.size(), format.record_bytes,
            [&](Part part) { inner().Write(format, part.Of(records), part.Of(in)); });
  }

 private:
  template <typename T>
  static std::vector<T> Picked(std::span<const T> items, const std::vector<uint32_t>& places) {
    std::vector<T> picked(items.empty() ? 0 : places.size());
    for (size_t i = 0; i < picked.size(); ++i) picked[i] = items[places[i]];
    return picked;
  }

  // No more parts than threads, because each costs a launch and a wait.
  static void InParts(size_t count, size_t item_bytes, absl::FunctionRef<void(Part)> work) {
    const size_t parts = std::min(count, ThreadsFor(count * item_bytes));
    ParallelFor(parts, kBytesPerThread, [&](size_t first, size_t last) {
      for (size_t i = first; i < last; ++i)
        work({count * i / parts, count * (i + 1) / parts - count * i / parts});
    });
  }
};

}  // namespace

std::unique_ptr<Device> OnThreads(std::unique_ptr<Device> device) {
  return std::make_unique<Threaded>(std::move(device));
}

}  // namespace embank
