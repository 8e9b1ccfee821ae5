#include "common/threads/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <new>
#include <vector>

#include "common/threads/work_queue.h"

namespace embank {
namespace {

constexpr size_t kRangeBytes = size_t{64} << 10;

size_t MostHelpers() {
  static const size_t helpers = std::min<size_t>(UsableCores() - 1, 3);
  return helpers;
}

// Never destroyed, so that exiting does not wait for threads, which a forked child does not have.
WorkQueue& Helpers() {
  static auto* const helpers = new WorkQueue(MostHelpers());
  return *helpers;
}

// A helper may start after the caller has returned. It then finds no range, and leaves `work`
// alone.
struct Job {
  absl::FunctionRef<void(size_t, size_t)> work;
  size_t count;
  size_t range;
  std::atomic<size_t> taken = 0;
  std::atomic<size_t> done = 0;
  std::atomic<bool> out_of_memory = false;

  void Run() {
    for (size_t begin = 0; (begin = taken.fetch_add(range)) < count;) {
      const size_t end = std::min(begin + range, count);
      try {
        work(begin, end);
      } catch (const std::bad_alloc&) {
        out_of_memory = true;
      }
      if (done.fetch_add(end - begin) + (end - begin) == count) done.notify_all();
    }
  }
};

}  // namespace

size_t ThreadsFor(size_t bytes) {
  return std::clamp<size_t>(bytes / kBytesPerThread, 1, 1 + MostHelpers());
}

void ParallelFor(size_t count, size_t item_bytes, absl::FunctionRef<void(size_t, size_t)> work) {
  const size_t threads = ThreadsFor(count * item_bytes);
  std::shared_ptr<Job> job;
  try {
    if (threads > 1) job.reset(new Job{work, count, std::max<size_t>(kRangeBytes / item_bytes, 1)});
    for (size_t i = 1; i < threads; ++i) Helpers().Add([job] { job->Run(); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // There is no memory or no thread for a helper, so the caller does the rest.
  }
  if (!job) {
    work(0, count);
    return;
  }
  job->Run();
  for (size_t done = 0; (done = job->done) < count;) job->done.wait(done);
  if (job->out_of_memory) throw std::bad_alloc();
}

absl::Status ParallelTry(size_t count, size_t total_bytes,
                         absl::FunctionRef<absl::Status(size_t)> task) {
  if (count <= 1) return count == 0 ? absl::OkStatus() : task(0);
  std::vector<absl::Status> results(count);
  std::atomic<size_t> failed = count;  // The index of some task that has.
  ParallelFor(count, total_bytes / count, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end && i < failed; ++i) {
      results[i] = task(i);
      if (!results[i].ok()) failed = i;
    }
  });
  absl::Status first;
  for (const absl::Status& result : results) first.Update(result);
  return first;
}

}  // namespace embank
