#pragma once

#include <cstddef>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

namespace embank {

// Less work than this is not worth a wake-up.
inline constexpr size_t kBytesPerThread = size_t{384} << 10;

// How many threads the calls below use for that many bytes; at least 1.
size_t ThreadsFor(size_t bytes);

// Calls `work(begin, end)` on ranges that together cover `count` items of `item_bytes` each. If
// that is a lot of bytes, a few process-wide helper threads take some of the ranges: copying rows
// is bound by how many cache misses one core can have in flight. The caller takes ranges too, so it
// never waits for a helper to start. `work` may throw only std::bad_alloc, and nothing else here
// throws.
void ParallelFor(size_t count, size_t item_bytes, absl::FunctionRef<void(size_t, size_t)> work);

// The same for `count` tasks that move `total_bytes` in all. Returns the first one's error; the
// tasks after it may have run.
absl::Status ParallelTry(size_t count, size_t total_bytes,
                         absl::FunctionRef<absl::Status(size_t)> task);

}  // namespace embank
