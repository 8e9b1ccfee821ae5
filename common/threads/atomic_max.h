#pragma once

#include <atomic>
#include <cstdint>

namespace embank {

inline void RaiseTo(std::atomic<int64_t>& highest, int64_t value) {
  int64_t seen = highest;
  while (seen < value && !highest.compare_exchange_weak(seen, value)) {
  }
}

}  // namespace embank
