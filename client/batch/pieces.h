// Cuts a call into the pieces that travel, and those into waves. client/batch/limits.h has the
// sizes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "client/batch/batch_plan.h"

namespace embank::internal {

// The units [begin, end) of the plan with the index `plan`.
struct Cut {
  size_t plan;
  size_t begin;
  size_t end;
};

using Piece = std::vector<Cut>;
using Wave = std::vector<Piece>;  // No plan has two cuts in one.
using Plans = std::span<const BatchPlan* const>;

// Packs plans into waves, in order. Every plan gets at least one cut, and one that would fit in a
// piece of its own gets exactly one.
std::vector<Wave> CutIntoWaves(Plans plans, size_t shards);

// The fewest runs of partitions, for BatchPlan::SortIntoRuns, such that each run makes one wave.
// Nothing if even a single partition is too much.
std::optional<uint32_t> FewestRuns(Plans plans, Partitioner partitioner);

// That wave, once the plans have been sorted into runs. It has a cut of every plan.
Wave WaveOfRun(Plans plans, size_t run, size_t shards);

}  // namespace embank::internal
