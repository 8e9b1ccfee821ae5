#pragma once

#include <cstddef>
#include <memory>

namespace embank {

using Buffer = std::shared_ptr<std::byte>;

// At least `bytes` of uninitialized memory for a payload. Large buffers come from a small
// process-wide pool, because fresh memory costs more in page faults than copying a batch does.
// Throws std::bad_alloc, like a container.
Buffer AllocateBuffer(size_t bytes);

}  // namespace embank
