#include "common/transport/shared_outputs.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <set>
#include <utility>

#include "common/base/random_id.h"
#include "common/transport/shared_file.h"

namespace embank::wire {
namespace {

// Carrying on after a failure could let a caller's rows change under it.
void MapOver(std::byte* start, size_t bytes, int flags, int file, size_t offset) {
  if (mmap(start, bytes, PROT_READ | PROT_WRITE, flags | MAP_PRIVATE | MAP_FIXED, file,
           static_cast<off_t>(offset)) == MAP_FAILED) {
    std::abort();
  }
}

}  // namespace

constinit Mutex OutputFile::mutex;

// Never destroyed: an array may be released while the process exits.
std::set<OutputFile*>& OutputFile::AllFiles() {
  static auto* const all = new std::set<OutputFile*>;
  return *all;
}

OutputFile::OutputFile(Descriptor file, Pages pages)
    : id_(RandomId()), file_(std::move(file)), pages_(std::move(pages)) {
  MutexLock lock(mutex);
  AllFiles().insert(this);
}

OutputFile::~OutputFile() {
  MutexLock lock(mutex);
  AllFiles().erase(this);
}

std::shared_ptr<OutputFile> OutputFile::Create() {
  static const bool fork_is_handled = pthread_atfork(BeforeFork, AfterFork, AfterFork) == 0;
  Descriptor file = fork_is_handled ? shm::CreateFile(shm::kOutputBytes) : Descriptor();
  Pages pages = file ? shm::MapFile(file, shm::kOutputBytes) : Pages();
  if (!pages) return nullptr;
  std::shared_ptr<OutputFile> made(new OutputFile(std::move(file), std::move(pages)));
  VisitWhenIdle(made);
  return made;
}

// Makes all loans private, so that parent and child each get a copy on writing, as with any other
// memory.
void OutputFile::BeforeFork() {
  mutex.Lock();
  for (OutputFile* const file : AllFiles()) {
    file->retired_ = true;
    if (std::exchange(file->private_, true)) continue;
    for (const auto& [offset, loan] : file->loans_) {
      if (!loan.disowned)
        MapOver(file->pages_.get() + offset, loan.bytes, 0, file->file_.get(), offset);
    }
  }
}

void OutputFile::AfterFork() { mutex.Unlock(); }

bool OutputFile::retired() const {
  MutexLock lock(mutex);
  return retired_;
}

// The lowest gap that fits, so that a training loop keeps to the same few pages.
Buffer OutputFile::Lend(size_t asked) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t bytes = (asked + page - 1) / page * page;
  MutexLock lock(mutex);
  size_t offset = 0;
  for (const auto& [start, loan] : loans_) {
    if (start - offset >= bytes) break;
    offset = start + loan.bytes;
  }
  if (retired_ || bytes > shm::kOutputBytes - offset) return nullptr;
  loans_.emplace(offset, Loan{bytes, asked});
  lock.Unlock();
  return {pages_.get() + offset, [file = shared_from_this(), offset](std::byte* /*start*/) {
            MutexLock returning(mutex);
            file->loans_.erase(offset);
            file->release_at_ = After(kIdleMemoryLifetime);
          }};
}

std::optional<OutputFile::Place> OutputFile::Find(std::span<const std::byte> memory) const {
  const size_t offset =
      reinterpret_cast<uintptr_t>(memory.data()) - reinterpret_cast<uintptr_t>(pages_.get());
  MutexLock lock(mutex);
  const auto after = loans_.upper_bound(offset);
  if (retired_ || after == loans_.begin() || offset >= shm::kOutputBytes) return std::nullopt;
  const auto& [start, loan] = *std::prev(after);
  if (offset + memory.size() > start + loan.asked) return std::nullopt;
  return Place{offset, start, loan.asked};
}

// Not once it has retired, because a forked child may still read what is no longer on loan here.
void OutputFile::ReleaseIdle() {
  MutexLock lock(mutex);
  if (retired_ || Clock::now() < release_at_) return;
  release_at_ = Deadline::max();
  size_t gap = 0;
  for (const auto& [start, loan] : loans_) {
    madvise(pages_.get() + gap, start - gap, MADV_REMOVE);
    gap = start + loan.bytes;
  }
  madvise(pages_.get() + gap, shm::kOutputBytes - gap, MADV_REMOVE);
}

void OutputFile::Disown(size_t offset) {
  MutexLock lock(mutex);
  retired_ = true;
  auto& [start, loan] = *std::prev(loans_.upper_bound(offset));
  if (!std::exchange(loan.disowned, true))
    MapOver(pages_.get() + start, loan.bytes, MAP_ANONYMOUS, -1, 0);
}

Buffer SharedOutputs::Allocate(size_t bytes) {
  MutexLock lock(mutex_);
  if (!file_ || file_->retired()) file_ = OutputFile::Create();
  Buffer shared = file_ && bytes > 0 && bytes <= shm::kOutputBytes ? file_->Lend(bytes) : nullptr;
  lock.Unlock();
  return shared ? shared : AllocateBuffer(bytes);
}

void SharedOutputs::Release() {
  MutexLock lock(mutex_);
  file_.reset();
}

std::shared_ptr<OutputFile> SharedOutputs::file() const {
  MutexLock lock(mutex_);
  return file_;
}

}  // namespace embank::wire
