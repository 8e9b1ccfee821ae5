#pragma once

#include <atomic>
#include <type_traits>

namespace embank {

template <typename T>
void RaiseTo(std::atomic<T>& highest, std::type_identity_t<T> value) {
  T seen = highest;
  while (seen < value && !highest.compare_exchange_weak(seen, value)) {
  }
}

}  // namespace embank
