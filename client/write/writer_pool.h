#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "common/base/random_id.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"

namespace embank::internal {

// The identities under which a client writes. A shard tells a repeat from a new write by the
// writer's sequence, which works only if each writer has one write in flight. Thread-safe.
class WriterPool {
  struct Writer {
    uint64_t id;
    uint64_t sequence;
  };

 public:
  // Sole use of one writer.
  class Lease {
   public:
    explicit Lease(WriterPool& pool) : pool_(pool), writer_(pool.Take()) {}
    ~Lease() { pool_.Return(writer_); }

    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    // Makes `request` the writer's next write.
    template <typename Request>
    void BeginWrite(Request& request) {
      request.set_writer(writer_.id);
      request.set_sequence(++writer_.sequence);
      request.set_begun(pool_.Now());
    }

   private:
    WriterPool& pool_;
    Writer writer_;
  };

  // The time that a write carries. A shard would refuse one from a clock that is far behind its
  // own.
  uint32_t Now() const { return WallSeconds() + clock_lead_; }
  void set_clock_lead(uint32_t seconds) { clock_lead_ = seconds; }

 private:
  Writer Take() {
    MutexLock lock(mutex_);
    if (idle_.empty()) return {RandomId(), 0};
    const Writer writer = idle_.back();
    idle_.pop_back();
    return writer;
  }

  void Return(Writer writer) {
    MutexLock lock(mutex_);
    idle_.push_back(writer);
  }

  std::atomic<uint32_t> clock_lead_ = 0;
  Mutex mutex_;
  std::vector<Writer> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank::internal
