#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>

#include <absl/time/time.h>

namespace embank {

// Deadlines are on the steady clock, so setting the machine's time neither ends nor extends them.
using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

// Anything longer, absl::InfiniteDuration() included, would overflow the clock.
inline constexpr absl::Duration kLongestWait = absl::Hours(24 * 365);

// Seconds since 1970, for the times that machines tell each other.
inline uint32_t WallSeconds() {
  return static_cast<uint32_t>(
      std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()));
}

// For leases: unlike the steady clock, it runs on while the machine is suspended.
inline std::chrono::nanoseconds BootTime() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

inline Deadline After(absl::Duration wait) {
  return Clock::now() + absl::ToChronoNanoseconds(std::min(wait, kLongestWait));
}

inline absl::Duration Until(Deadline deadline) {
  return std::max(absl::FromChrono(deadline - Clock::now()), absl::ZeroDuration());
}

}  // namespace embank
