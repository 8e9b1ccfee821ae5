#pragma once

#include <memory>
#include <string>
#include <utility>

#include "server/kernels/device.h"

namespace embank {

// The base of a device that changes some of another's calls, and passes on the rest.
class WrappedDevice : public Device {
 public:
  explicit WrappedDevice(std::unique_ptr<Device> inner) : inner_(std::move(inner)) {}

  std::string name() const override { return inner_->name(); }
  bool is_host() const override { return inner_->is_host(); }
  std::string failure() const override { return inner_->failure(); }

  Memory Allocate(size_t bytes, std::string& refusal) override {
    return inner_->Allocate(bytes, refusal);
  }

  void Initialize(const RecordFormat& format, const InitialValues& initial, StateValues state,
                  Records records) override {
    inner_->Initialize(format, initial, state, records);
  }

  void Update(const RecordFormat& format, const UpdateRule& rule, Records records, InRows gradients,
              std::span<const uint64_t> keys) override {
    inner_->Update(format, rule, records, gradients, keys);
  }

  void Read(const RecordFormat& format, Records records, OutRows out) override {
    inner_->Read(format, records, out);
  }

  void Write(const RecordFormat& format, Records records, InRows in) override {
    inner_->Write(format, records, in);
  }

 protected:
  Device& inner() const { return *inner_; }

 private:
  const std::unique_ptr<Device> inner_;
};

}  // namespace embank
