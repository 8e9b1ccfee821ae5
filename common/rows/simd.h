// Which instruction set the vector loops use. It is picked at run time; all give the same bits.
#pragma once

#include <string>
#include <vector>

#include <absl/status/status.h>

namespace embank {

// The targets that this build has and this CPU runs, best first, in lower case.
std::vector<std::string> SimdTargets();

std::string ActiveSimdTarget();

// Switches the whole process to one of SimdTargets(). Call it while no other thread is working.
absl::Status UseSimdTarget(const std::string& name);

}  // namespace embank
