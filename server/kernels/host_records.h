// For work that only the host does, on records that may be on a GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <absl/functional/function_ref.h>

#include "common/base/buffer.h"
#include "common/rows/codec.h"
#include "server/kernels/device.h"

namespace embank {

// Host memory through which `count` records go, a part at a time.
class HostBlock {
 public:
  HostBlock(const RecordFormat& format, size_t count)
      : count_(count),
        most_(std::min(count, (size_t{4} << 20) / format.record_bytes + 1)),
        memory_(AllocateBuffer(most_ * format.record_bytes)),
        records_(RowsAt(memory_.get(), most_, format.record_bytes)) {}

  Records records() const { return records_; }

  // Moves `part`, which starts empty, on to the next. False at the end.
  bool Next(Part& part) const {
    part.begin += part.count;
    part.count = std::min(most_, count_ - part.begin);
    return part.count > 0;
  }

 private:
  const size_t count_;
  const size_t most_;
  const Buffer memory_;
  const std::vector<std::byte*> records_;
};

// Shows `read` the records, in order, at addresses on the host. A null one stays null.
inline void WithHostRecords(Device& device, const RecordFormat& format, Records records,
                            absl::FunctionRef<void(Part, Records)> read) {
  if (device.is_host()) return read({0, records.size()}, records);
  const HostBlock block(format, records.size());
  for (Part part; block.Next(part);) {
    std::vector<std::byte*> stored;
    std::vector<std::byte*> copies;
    for (std::byte* const record : part.Of(records)) {
      copies.push_back(record == nullptr ? nullptr : block.records()[stored.size()]);
      if (record != nullptr) stored.push_back(record);
    }
    device.Read(format, stored, block.records().first(stored.size()));
    read(part, copies);
  }
}

}  // namespace embank
