#include "server/kernels/host_codec.h"

#include <utility>
#include <vector>

#include "common/model/declarations.h"
#include "server/kernels/host_records.h"
#include "server/kernels/wrapped_device.h"

namespace embank {
namespace {

class HostCodec final : public WrappedDevice {
 public:
  using WrappedDevice::WrappedDevice;

  void Initialize(const RecordFormat& format, const InitialValues& initial, StateValues state,
                  Records records) override {
    if (HasKernels(format)) return inner().Initialize(format, initial, state, records);
    WriteFromHost(format, records, [&](Part part, Records made) {
      HostDevice().Initialize(format, {initial.rule, part.Of(initial.keys)}, state, made);
    });
  }

  void Gather(const RecordFormat& format, Records records, const InitialValues& initial,
              OutRows out) override {
    if (HasKernels(format)) return inner().Gather(format, records, initial, out);
    WithHostRecords(inner(), format, records, [&](Part part, Records copies) {
      HostDevice().Gather(format, copies, {initial.rule, part.Of(initial.keys)}, part.Of(out));
    });
  }

  void Pool(const RecordFormat& format, Records records, const InitialValues& initial,
            std::span<const uint32_t> bags, std::span<const float> scales,
            std::byte* out) override {
    if (HasKernels(format)) return inner().Pool(format, records, initial, bags, scales, out);
    WithHostRecords(inner(), format, records, [&](Part part, Records copies) {
      HostDevice().Pool(format, copies, {initial.rule, part.Of(initial.keys)}, part.Of(bags),
                        part.Of(scales), out);
    });
  }

  void Assign(const RecordFormat& format, Records records, InRows values) override {
    if (HasKernels(format)) return inner().Assign(format, records, values);
    WriteFromHost(format, records, [&](Part part, Records made) {
      HostDevice().Assign(format, made, part.Of(values));
    });
  }

 private:
  static bool HasKernels(const RecordFormat& format) { return Declare(format.dtype).trains(); }

  // It takes its memory first, so that running out of it leaves no record written.
  void WriteFromHost(const RecordFormat& format, Records records,
                     absl::FunctionRef<void(Part, Records)> make) {
    const HostBlock block(format, records.size());
    for (Part part; block.Next(part);) {
      const Records made = block.records().first(part.count);
      make(part, made);
      inner().Write(format, part.Of(records), {made.data(), made.size()});
    }
  }
};

}  // namespace

std::unique_ptr<Device> WithHostCodec(std::unique_ptr<Device> gpu) {
  return std::make_unique<HostCodec>(std::move(gpu));
}

}  // namespace embank
