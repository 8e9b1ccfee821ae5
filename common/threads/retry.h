// The one policy for trying again: pauses that double up to a limit, within a timeout that starts
// over whenever there is progress.
#pragma once

#include <algorithm>
#include <thread>
#include <utility>

#include <absl/time/time.h>

#include "common/threads/deadline.h"

namespace embank {

struct Pauses {
  absl::Duration first;
  absl::Duration longest = first;
};

//   Retry retry(kPauses, timeout);
//   do {
//     status = Attempt(retry.time_left());
//   } while (IsTransient(status) && retry.Pause());
class Retry {
 public:
  Retry(Pauses pauses, absl::Duration timeout)
      : pause_(pauses.first),
        longest_pause_(pauses.longest),
        timeout_(timeout),
        deadline_(After(timeout)) {}

  absl::Duration time_left() const { return Until(deadline_); }
  bool has_time() const { return Clock::now() < deadline_; }
  bool is_at_longest_pause() const { return pause_ == longest_pause_; }

  // When the next attempt is due, for a caller that has other things to wait for.
  Deadline ScheduleNext(Deadline from = Clock::now()) {
    const absl::Duration pause = std::exchange(pause_, std::min(2 * pause_, longest_pause_));
    return std::min<Deadline>(from + absl::ToChronoNanoseconds(pause), deadline_);
  }

  // Sleeps until the next attempt is due. False if no time is left for one.
  bool Pause(Deadline from = Clock::now()) {
    std::this_thread::sleep_until(ScheduleNext(from));
    return has_time();
  }

  void NoteProgress() { deadline_ = After(timeout_); }
  void AllowAtLeast(absl::Duration more) { deadline_ = std::max(deadline_, After(more)); }
  void EndBy(Deadline deadline) { deadline_ = std::min(deadline_, deadline); }

 private:
  absl::Duration pause_;
  absl::Duration longest_pause_;
  absl::Duration timeout_;
  Deadline deadline_;
};

}  // namespace embank
