// Memory for the results of lookups, which shards on this host write to directly.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>

#include "common/base/buffer.h"
#include "common/base/descriptor.h"
#include "common/base/pages.h"
#include "common/threads/janitor.h"
#include "common/threads/mutex.h"

namespace embank::wire {

// One shared file, lent out in whole pages. Thread-safe.
//
// It *retires*, and lends and shares nothing more, once anyone else might write to it unasked or
// see it change: after a call that a shard did not answer, and at a fork.
class OutputFile final : public IdleHolder, public std::enable_shared_from_this<OutputFile> {
 public:
  static std::shared_ptr<OutputFile> Create();  // Null if the system refuses.
  ~OutputFile() override;

  uint64_t id() const { return id_; }
  const Descriptor& descriptor() const { return file_; }
  bool retired() const;

  Buffer Lend(size_t asked);  // Null if there is no room.

  struct Place {
    size_t offset;      // In the file.
    size_t loan;        // The offset of the loan that it is in.
    size_t loan_bytes;  // As they were asked for.
  };

  // Where `memory` starts, if it is within a loan and shards can write to it.
  std::optional<Place> Find(std::span<const std::byte> memory) const;

  // Frees the pages that are not on loan, once no loan has come back for a while.
  void ReleaseIdle() override;

  // Retires, and gives the loan that holds `offset` private, zeroed pages that no shard can reach.
  void Disown(size_t offset);

 private:
  struct Loan {
    size_t bytes;  // Whole pages.
    size_t asked;
    bool disowned = false;
  };

  OutputFile(Descriptor file, Pages pages);
  static void BeforeFork() ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex);
  static void AfterFork() ABSL_UNLOCK_FUNCTION(mutex);

  static Mutex mutex;  // One for all files, so that a fork can hold it.
  static std::set<OutputFile*>& AllFiles() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  const uint64_t id_;
  const Descriptor file_;
  const Pages pages_;
  std::map<size_t, Loan> loans_ ABSL_GUARDED_BY(mutex);  // By offset.
  bool retired_ ABSL_GUARDED_BY(mutex) = false;
  Deadline release_at_ ABSL_GUARDED_BY(mutex) = Deadline::max();
  bool private_ ABSL_GUARDED_BY(mutex) = false;
};

// One client's current OutputFile. Thread-safe.
class SharedOutputs {
 public:
  // Shared if there is room, and otherwise ordinary memory. Throws std::bad_alloc.
  Buffer Allocate(size_t bytes);

  std::shared_ptr<OutputFile> file() const;  // May be null.
  void Release();                            // It goes once its loans have.

 private:
  mutable Mutex mutex_;
  std::shared_ptr<OutputFile> file_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace embank::wire
