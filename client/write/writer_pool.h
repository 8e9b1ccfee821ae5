#pragma once

#include <cstdint>
#include <vector>

#include "common/base/random_id.h"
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

    uint64_t id() const { return writer_.id; }
    uint64_t NextSequence() { return ++writer_.sequence; }

   private:
    WriterPool& pool_;
    Writer writer_;
  };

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

  Mutex mutex_;
  std::vector<Writer> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank::internal
