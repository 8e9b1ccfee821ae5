#pragma once

#include <cstdint>
#include <random>

namespace embank {

// A name for an instance, generation, table or writer that no other process will pick. Never 0.
inline uint64_t RandomId() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(1)(device);
}

}  // namespace embank
