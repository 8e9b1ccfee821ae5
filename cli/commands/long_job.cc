#include "cli/commands/long_job.h"

#include <unistd.h>

#include <csignal>
#include <iostream>
#include <utility>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "common/base/address.h"

namespace embank::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

void Interrupt(int signal) {
  interrupted = 1;
  std::signal(signal, SIG_DFL);
}

}  // namespace

LongJob::LongJob(std::string verb)
    : verb_(std::move(verb)), interrupt_([this] {
        Draw();  // Also while there is nothing to count yet.
        return interrupted != 0;
      }) {
  std::signal(SIGINT, Interrupt);
  std::signal(SIGTERM, Interrupt);
  std::signal(SIGXFSZ, SIG_IGN);  // A file that grows too large is then an error like a full disk.
}

LongJob::~LongJob() {
  if (drawn_) std::cerr << "\r\x1b[K";
}

Progress LongJob::bar() {
  return [this](int64_t done, int64_t total) {
    share_ = done == 0 ? 0 : static_cast<double>(done) / static_cast<double>(total);
    Draw();
  };
}

void LongJob::Draw() {
  if (Clock::now() < next_drawing_) return;
  next_drawing_ = After(absl::Milliseconds(100));
  if (isatty(STDERR_FILENO) == 0) return;
  constexpr size_t kWidth = 30;
  const double seconds = std::chrono::duration<double>(Clock::now() - started_).count();
  const std::string time = share_ == 0 ? absl::StrFormat("%.0f s so far", seconds)
                                       : absl::StrFormat("%.0f s left", seconds / share_ - seconds);
  std::cerr << absl::StrFormat("\r%s [%-*s] %3.0f%%, %s\x1b[K", verb_, kWidth,
                               std::string(static_cast<size_t>(share_ * kWidth), '#'), 100 * share_,
                               time);
  drawn_ = true;
}

absl::StatusOr<Client> Connect(const JobFlags& flags) {
  const std::vector<std::string> addresses = SplitAddresses(flags.cluster);
  if (addresses.empty())
    return absl::InvalidArgumentError(
        absl::StrCat("which shards? Give --cluster HOST:PORT,... or set ", kClusterVariable));
  if (!(flags.timeout_seconds > 0))
    return absl::InvalidArgumentError("--timeout must be above zero");
  return Client::Connect(addresses, {.timeout = absl::Seconds(flags.timeout_seconds),
                                     .credentials = flags.credentials});
}

absl::Status AsFailure(const absl::Status& status) {
  return status.ok() ? status : absl::FailedPreconditionError(status.message());
}

}  // namespace embank::cli
