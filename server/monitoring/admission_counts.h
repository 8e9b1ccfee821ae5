#pragma once

#include <atomic>
#include <cstdint>

namespace embank {

// What admission keeps up to date, and the metrics read.
struct AdmissionCounts {
  std::atomic<int64_t> in_flight_bytes = 0;
  std::atomic<int64_t> waiting = 0;
  std::atomic<int64_t> shed_as_busy = 0;
  std::atomic<int64_t> shed_as_slow = 0;
};

}  // namespace embank
