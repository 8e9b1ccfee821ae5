#pragma once

#include <algorithm>
#include <chrono>

#include <absl/time/time.h>

namespace embank {

// Deadlines are on the steady clock, so setting the machine's time neither ends nor extends them.
using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

// Anything longer, absl::InfiniteDuration() included, would overflow the clock.
inline constexpr absl::Duration kLongestWait = absl::Hours(24 * 365);

inline Deadline After(absl::Duration wait) {
  return Clock::now() + absl::ToChronoNanoseconds(std::min(wait, kLongestWait));
}

inline absl::Duration Until(Deadline deadline) {
  return std::max(absl::FromChrono(deadline - Clock::now()), absl::ZeroDuration());
}

}  // namespace embank
