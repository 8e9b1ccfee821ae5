// How a call leaves the interpreter and comes back to it.
#pragma once

#include <functional>
#include <utility>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

namespace embank::python {

// Runs `work` without the GIL.
void WithoutGil(absl::FunctionRef<void()> work);

// Runs `work` with the GIL, on any thread. What it throws becomes an error.
absl::Status WithGil(absl::FunctionRef<absl::Status()> work);

// Runs `call` without the GIL, and raises its error. Python's signal handlers run while it waits;
// if one raises, the call is broken off and that exception is raised. `tick` runs at the same
// moments, with the GIL, and may raise in the same way.
void Call(absl::FunctionRef<absl::Status()> call, const std::function<void()>& tick = {});

template <typename Function>
auto CallForValue(Function call, const std::function<void()>& tick = {}) {
  decltype(call()) result;
  Call(
      [&] {
        result = call();
        return result.status();
      },
      tick);
  return *std::move(result);
}

}  // namespace embank::python
