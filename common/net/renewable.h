#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "common/base/status_macros.h"
#include "common/threads/deadline.h"
#include "common/threads/mutex.h"

namespace embank::wire {

// Changes whenever one of the files is written or replaced. Empty if one is a pipe or the like,
// which cannot be read twice.
std::string VersionOfFiles(const std::vector<std::string>& paths);

// What has been read from some files, and is read again when they change. If that fails, as when a
// certificate has been replaced before its key, the last good value stays. Copies share the value.
// Thread-safe.
template <typename T>
class Renewable {
 public:
  using Read = std::function<absl::StatusOr<T>()>;
  using Report = std::function<void(const absl::Status&)>;  // Hears how each later reading went.

  Renewable() : Renewable(T()) {}
  explicit Renewable(T fixed) : state_(std::make_shared<State>()) {
    MutexLock lock(state_->mutex);
    state_->value = std::make_shared<const T>(std::move(fixed));
  }

  static absl::StatusOr<Renewable> FromFiles(std::vector<std::string> paths, Read read,
                                             Report report = nullptr) {
    std::string version = VersionOfFiles(paths);
    EMBANK_ASSIGN_OR_RETURN(T first, read());
    Renewable made(std::move(first));
    if (version.empty()) return made;
    State& state = *made.state_;
    MutexLock lock(state.mutex);
    state.paths = std::move(paths);
    state.read = std::move(read);
    state.report = std::move(report);
    state.version = std::move(version);
    return made;
  }

  // It looks at the files if it has not within `staleness`.
  std::shared_ptr<const T> Get(absl::Duration staleness = absl::Seconds(1)) const {
    State& state = *state_;
    MutexLock lock(state.mutex);
    if (!state.read || absl::FromChrono(Clock::now() - state.checked_at) < staleness)
      return state.value;
    state.checked_at = Clock::now();
    std::string version = VersionOfFiles(state.paths);
    // A file that has not changed may have been unreadable for a reason that has passed.
    if (version.empty() || (version == state.version && state.outcome.ok())) return state.value;
    absl::StatusOr<T> value = state.read();
    if (state.report && (value.ok() || value.status() != state.outcome))
      state.report(value.status());
    state.version = std::move(version);
    state.outcome = value.status();
    if (value.ok()) {
      state.value = std::make_shared<const T>(*std::move(value));
      state.renewed_at = Clock::now();
    }
    return state.value;
  }

  bool WasRenewedWithin(absl::Duration time) const {
    Get(absl::ZeroDuration());
    MutexLock lock(state_->mutex);
    return state_->renewed_at != Deadline() &&
           absl::FromChrono(Clock::now() - state_->renewed_at) < time;
  }

 private:
  struct State {
    Mutex mutex;
    std::shared_ptr<const T> value ABSL_GUARDED_BY(mutex);
    std::vector<std::string> paths ABSL_GUARDED_BY(mutex);
    Read read ABSL_GUARDED_BY(mutex);
    Report report ABSL_GUARDED_BY(mutex);
    std::string version ABSL_GUARDED_BY(mutex);
    absl::Status outcome ABSL_GUARDED_BY(mutex);
    Deadline checked_at ABSL_GUARDED_BY(mutex) = {};
    Deadline renewed_at ABSL_GUARDED_BY(mutex) = {};
  };

  std::shared_ptr<State> state_;
};

}  // namespace embank::wire
