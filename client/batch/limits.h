// How much of a call travels at once.
#pragma once

#include <cstddef>

namespace embank::internal {

// A large call is cut into pieces, which are sent one after another. This is the most that a piece
// carries, over all shards. It is well within a request's limits even if all of it goes to one
// shard, and it bounds the memory that a large call takes.
inline constexpr size_t kPieceBytes = size_t{16} << 20;
inline constexpr size_t kPieceIds = size_t{1} << 18;

}  // namespace embank::internal
