// Connections must leave a shard the file descriptors to be probed, to call others and to save.
#pragma once

#include <sys/resource.h>

namespace embank {

// What each kind of connection leaves free. Probes come first: failing them gets a shard killed.
inline constexpr int kSpareOfCallers = 64;
inline constexpr int kSpareOfProbes = 24;

// Whether fewer than `spare` are left beside `newest`. The system hands out the lowest free one.
inline bool AreDescriptorsScarce(int newest, int spare) {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(newest) + static_cast<rlim_t>(spare) >= limit.rlim_cur;
}

}  // namespace embank
