#pragma once

#include <cstdint>
#include <utility>

#include <embank/client.h>

#include "python/native/bindings.h"
#include "python/native/waiting.h"

namespace embank::python {

// Hands a call's progress to `show(done, total)` whenever Python gets to run.
class ProgressBar {
 public:
  explicit ProgressBar(nb::callable show) : show_(std::move(show)) {}

  Progress progress() {
    return [this](int64_t done, int64_t total) { latest_ = {done, total}; };
  }

  template <typename Function>
  void Run(Function call) {
    const auto tick = [this] { show_(latest_.first, latest_.second); };
    Call(call, tick);
    tick();
  }

 private:
  nb::callable show_;
  std::pair<int64_t, int64_t> latest_;
};

}  // namespace embank::python
