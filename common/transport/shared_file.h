// Files without a name, whose memory a client shares with the shards on its host.
#pragma once

#include <cstddef>

#include "common/base/descriptor.h"
#include "common/base/pages.h"

namespace embank::wire::shm {

// Room for the largest request that the client makes, with its reply. Only the pages that calls
// have touched take memory.
inline constexpr size_t kBufferBytes = size_t{20} << 20;
// Room for the results of a few large steps. A shard of release 0.1.0 takes only a file of another
// size, so its rows come in the replies.
inline constexpr size_t kOutputBytes = size_t{256} << 20;

// Both give an empty result on any failure. MapFile refuses a file that could fault when it is
// used.
Descriptor CreateFile(size_t bytes);
Pages MapFile(const Descriptor& file, size_t bytes);
Pages MapOutputFile(const Descriptor& file);  // Of any size up to kOutputBytes.

}  // namespace embank::wire::shm
