#pragma once

#include <array>
#include <cstddef>

namespace embank {

// What a shard is doing, as it tells probes and metrics.
enum class Phase {
  kStarting,
  kBlank,
  kForming,
  kLoading,
  kReady,
  kRestoring,
  kLost,
  kStopping,
  kJoining
};

inline constexpr std::array kPhaseNames = {"starting",  "blank", "forming",  "loading", "ready",
                                           "restoring", "lost",  "stopping", "joining"};

inline const char* NameOf(Phase phase) { return kPhaseNames[static_cast<size_t>(phase)]; }

// A blank shard is ready too, or nothing that waits for readiness could form a cluster of it.
inline bool IsReady(Phase phase) {
  return phase == Phase::kReady || phase == Phase::kBlank || phase == Phase::kForming;
}

}  // namespace embank
