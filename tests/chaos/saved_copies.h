#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace embank::test {

// Reads the data directories of a cluster with two copies, whose shards were stopped at rest and
// without their store. Throws unless just its primary and its backup have saved each partition,
// with the same bits in every record. Returns the number of rows.
int64_t CompareSavedCopies(std::span<const std::filesystem::path> directories);

}  // namespace embank::test
