#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

namespace embank {

// A child process that cannot outlive its parent: it is killed when this object is destroyed, or
// when the thread that started it ends, even by SIGKILL.
class Process {
 public:
  struct Options {
    bool pipe_stdout = false;  // For ReadLine.
    bool own_group = false;    // Keeps the terminal's Ctrl-C from reaching it.
  };

  // `command[0]` is looked for in PATH unless it has a slash.
  static absl::StatusOr<Process> Start(const std::vector<std::string>& command, Options options);

  Process(Process&& other) noexcept;
  Process& operator=(Process&& other) noexcept;
  ~Process();

  pid_t pid() const { return pid_; }

  // Does nothing once the process has been seen to end.
  void Signal(int signal) const;

  // The next line of its stdout, without the newline. OUT_OF_RANGE at the end.
  absl::StatusOr<std::string> ReadLine(absl::Duration timeout) const;

  // Its exit status, or 128 plus the signal that ended it; nothing if it outlasts `timeout`.
  std::optional<int> Wait(absl::Duration timeout);

 private:
  Process() = default;

  pid_t pid_ = -1;
  int stdout_ = -1;
  std::optional<int> exit_status_;
};

}  // namespace embank
