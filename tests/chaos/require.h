#pragma once

#include <stdexcept>

#include <absl/status/status.h>

namespace embank::test {

// Ends the calling thread's part in the test, and so fails the test, unless `status` is OK.
inline void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

}  // namespace embank::test
