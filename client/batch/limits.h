// How much of a call travels at once.
#pragma once

#include <cstddef>

namespace embank::internal {

// A call is cut into pieces, each of which makes one request to each shard. This is the most that a
// piece carries, even if all of it goes to one shard. It is well within a request's limits.
inline constexpr size_t kPieceBytes = size_t{16} << 20;
inline constexpr size_t kPieceIds = size_t{1} << 18;

// Pieces for different tables travel together, as a wave, so that one is written while the shards
// work on another. With the above, this bounds the memory that a large call takes.
inline constexpr size_t kWavePieces = 4;

// A call that would fit in one piece is cut too, if each request then names this many bytes of
// rows.
inline constexpr size_t kLeastRequestWork = size_t{2} << 20;

}  // namespace embank::internal
