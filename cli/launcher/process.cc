#include "cli/launcher/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "common/base/text.h"
#include "common/threads/deadline.h"
#include "common/threads/retry.h"

namespace embank {
namespace {

class Pipe {
 public:
  Pipe() : ok_(pipe2(ends_.data(), O_CLOEXEC) == 0) {}
  ~Pipe() {
    for (int end : ends_) {
      if (end >= 0) close(end);
    }
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  bool ok() const { return ok_; }
  int read_end() const { return ends_[0]; }
  int write_end() const { return ends_[1]; }
  int TakeReadEnd() { return std::exchange(ends_[0], -1); }
  void CloseWriteEnd() { close(std::exchange(ends_[1], -1)); }

 private:
  std::array<int, 2> ends_ = {-1, -1};
  bool ok_;
};

// Runs between fork and exec, where nothing may allocate or lock.
[[noreturn]] void Become(char* const* argv, Process::Options options, pid_t parent, int output,
                         int errors) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(127);
  if (options.own_group) setsid();
  if (options.pipe_stdout) dup2(output, STDOUT_FILENO);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execvp(argv[0], argv);
  const int error = errno;
  _exit(write(errors, &error, sizeof(error)) < 0 ? 126 : 127);
}

absl::Status CannotRun(const std::string& program, int error) {
  return absl::FailedPreconditionError("cannot run " + Quote(program) + ": " +
                                       std::generic_category().message(error));
}

}  // namespace

absl::StatusOr<Process> Process::Start(const std::vector<std::string>& command, Options options) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  Pipe output;
  Pipe errors;  // Closed by a successful exec, and given errno by a failed one.
  if (!output.ok() || !errors.ok()) return CannotRun(command[0], errno);

  const pid_t parent = getpid();
  Process process;
  process.pid_ = fork();
  if (process.pid_ < 0) return CannotRun(command[0], errno);
  if (process.pid_ == 0)
    Become(argv.data(), options, parent, output.write_end(), errors.write_end());

  errors.CloseWriteEnd();
  int error = 0;
  if (TEMP_FAILURE_RETRY(read(errors.read_end(), &error, sizeof(error))) > 0) {
    return CannotRun(command[0], error);
  }
  if (options.pipe_stdout) process.stdout_ = output.TakeReadEnd();
  return process;
}

Process::Process(Process&& other) noexcept { *this = std::move(other); }

Process& Process::operator=(Process&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(stdout_, other.stdout_);
  std::swap(exit_status_, other.exit_status_);
  return *this;
}

Process::~Process() {
  if (stdout_ >= 0) close(stdout_);
  if (pid_ <= 0 || exit_status_) return;
  Signal(SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

void Process::Signal(int signal) const {
  if (pid_ > 0 && !exit_status_) kill(pid_, signal);
}

absl::StatusOr<std::string> Process::ReadLine(absl::Duration timeout) const {
  const Deadline deadline = After(timeout);
  std::string line;
  while (Clock::now() < deadline) {
    pollfd readable{stdout_, POLLIN, 0};
    if (poll(&readable, 1, 100) <= 0) continue;
    char c = 0;
    if (TEMP_FAILURE_RETRY(read(stdout_, &c, 1)) <= 0) {
      return absl::OutOfRangeError("its output has ended");
    }
    if (c == '\n') return line;
    line.push_back(c);
  }
  return absl::DeadlineExceededError("it printed no line in " + absl::FormatDuration(timeout));
}

std::optional<int> Process::Wait(absl::Duration timeout) {
  Retry retry({absl::Milliseconds(2)}, timeout);
  while (!exit_status_) {
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG) == pid_) {
      exit_status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (retry.has_time()) {
      retry.Pause();
    } else {
      break;
    }
  }
  return exit_status_;
}

}  // namespace embank
