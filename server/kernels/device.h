// Where records are held, and the kernels that run there. This header and cuda/ use nothing but the
// standard library, so that nvcc alone can build them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "server/kernels/rules.h"

namespace embank {

using Records = std::span<std::byte* const>;       // Addresses on the device.
using InRows = std::span<const std::byte* const>;  // On the host, with no alignment.
using OutRows = std::span<std::byte* const>;

// Some of a call's items.
struct Part {
  size_t begin = 0;
  size_t count = 0;

  // Of an array that has an entry for each item, or none.
  template <typename T>
  std::span<T> Of(std::span<T> items) const {
    return items.empty() ? items : items.subspan(begin, count);
  }
};

// A GPU sums a bag in runs of this many rows, side by side, and then adds up the runs.
inline constexpr size_t kLongestRun = 256;

// What a null record reads as. `keys` has an entry for each record, or none if no record is null.
struct InitialValues {
  InitRule rule;
  std::span<const uint64_t> keys = {};
};

// Every device gives the same bits, except for bags of several runs. Kernels know nothing of IDs,
// partitions or locks, and have finished when they return. Thread-safe.
class Device {
 public:
  using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

  virtual ~Device() = default;

  virtual std::string name() const = 0;  // "cpu" or "cuda:N".
  virtual bool is_host() const = 0;

  // Empty while the device works. After a failure its records are lost, and kernels do nothing.
  virtual std::string failure() const = 0;

  // `bytes` is above 0. The result is uninitialized, or null with the reason in `refusal`.
  virtual Memory Allocate(size_t bytes, std::string& refusal) = 0;

  // Gives each record its initial weights and optimizer state.
  virtual void Initialize(const RecordFormat& format, const InitialValues& initial,
                          StateValues state, Records records) = 0;

  // Copies each record's weights to its float32 row of `out`. Records may repeat or be null.
  virtual void Gather(const RecordFormat& format, Records records, const InitialValues& initial,
                      OutRows out) = 0;

  // Adds each record's weights, in order and times its scale unless `scales` is empty, to the row
  // of `out` that `bags` gives. Only the host takes rows that do not start as zeros.
  virtual void Pool(const RecordFormat& format, Records records, const InitialValues& initial,
                    std::span<const uint32_t> bags, std::span<const float> scales,
                    std::byte* out) = 0;

  // Records are distinct in the next two. Only bfloat16 needs `keys`.
  virtual void Assign(const RecordFormat& format, Records records, InRows values) = 0;
  virtual void Update(const RecordFormat& format, const UpdateRule& rule, Records records,
                      InRows gradients, std::span<const uint64_t> keys) = 0;

  // Copy whole records, with their optimizer state, as they are stored.
  virtual void Read(const RecordFormat& format, Records records, OutRows out) = 0;
  virtual void Write(const RecordFormat& format, Records records, InRows in) = 0;
};

Device& HostDevice();

struct OpenedGpu {
  std::unique_ptr<Device> device;  // Null if it cannot be used.
  std::string refusal;             // Why not.
  int64_t total_bytes = 0;
};

// The GPU that CUDA numbers `index`. It must outlive all Memory from it.
OpenedGpu OpenGpu(int index);

}  // namespace embank
