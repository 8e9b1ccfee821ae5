#pragma once

#include <string>

#include <embank/client.h>

#include "cli/commands/commands.h"
#include "common/threads/deadline.h"

namespace embank::cli {

// While it lives, Ctrl-C breaks off this thread's call, which then cleans up after itself. A second
// Ctrl-C ends the process.
class LongJob {
 public:
  explicit LongJob(std::string verb);
  ~LongJob();

  // A bar on stderr, drawn if that is a terminal and the job takes more than a moment.
  Progress bar();

 private:
  void Draw();

  const std::string verb_;
  const InterruptScope interrupt_;
  const Deadline started_ = Clock::now();
  Deadline next_drawing_ = After(absl::Milliseconds(300));
  double share_ = 0;  // That is done.
  bool drawn_ = false;
};

absl::StatusOr<Client> Connect(const JobFlags& flags);

// A failure that comes from a file or a table is no wrong usage, whatever its code.
absl::Status AsFailure(const absl::Status& status);

}  // namespace embank::cli
