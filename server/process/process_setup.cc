#include "server/process/process_setup.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include <absl/synchronization/mutex.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace embank {
namespace {

// gRPC reads every request into fresh blocks from malloc. By default glibc hands those back to the
// kernel after each request and faults them in again for the next. One arena bounds what it keeps.
void KeepRequestMemory() {
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 24 << 20);
}

// A shard that wakes on the core of a trainer on the same machine would otherwise interrupt it
// before it has called the other shards. A policy that the user chose is left alone.
void DoNotPreemptOnWaking() {
  const sched_param none{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &none);
}

// Each connection takes one.
void AllowAllDescriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

sigset_t PrepareShardProcess(bool quiet) {
  KeepRequestMemory();
  DoNotPreemptOnWaking();
  AllowAllDescriptors();
  // Debian builds Abseil with its deadlock detector on, and gRPC takes many of its locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  spdlog::set_default_logger(spdlog::stderr_color_mt("embank"));
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");
  spdlog::set_level(quiet ? spdlog::level::err : spdlog::level::info);

  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  // A terminal that closes is a planned stop too, unless the shard was started under nohup.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {
    std::signal(SIGHUP, SIG_DFL);
    sigaddset(&stop_signals, SIGHUP);
  }
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);  // So that they arrive only at sigwait.
  std::signal(SIGPIPE, SIG_IGN);  // A log reader that goes away must not take the tables with it.
  std::signal(SIGXFSZ, SIG_IGN);  // Nor must a limit on the size of files.
  return stop_signals;
}

bool TakePending(const sigset_t& signals) {
  const timespec now{};
  bool any = false;
  while (sigtimedwait(&signals, nullptr, &now) > 0) any = true;
  return any;
}

}  // namespace embank
