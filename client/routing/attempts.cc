#include "client/routing/attempts.h"

#include <algorithm>
#include <thread>
#include <vector>

#include <absl/strings/str_cat.h>

namespace embank::internal {
namespace {

// How long the other members have to say whether a shard is still one of them.
constexpr absl::Duration kWhileItIsSilent = absl::Milliseconds(250);

constexpr absl::Duration kWhileASaveReads = absl::Milliseconds(25);

using Calls = std::span<const wire::Call>;

bool IsUnanswered(const wire::Call& call) { return absl::IsUnknown(call.reply.status()); }

bool WasMisrouted(const wire::Call& call) {
  return absl::IsFailedPrecondition(call.reply.status()) && !call.called_off;
}

bool ReportsLostRows(const wire::Call& call) { return absl::IsDataLoss(call.reply.status()); }

// The members that have such a call or, if `wanted` is false, those that have none.
Endpoints Choose(const Cluster& cluster, Calls calls, bool (*is_such)(const wire::Call&),
                 bool wanted) {
  Endpoints chosen;
  for (const auto& endpoint : cluster.endpoints) {
    const auto is_its = [&](const wire::Call& call) {
      return call.endpoint == endpoint.get() && is_such(call);
    };
    if (std::any_of(calls.begin(), calls.end(), is_its) == wanted) chosen.push_back(endpoint);
  }
  return chosen;
}

}  // namespace

absl::Status Attempts::Call(const char* method, std::span<wire::Call> calls,
                            wire::CallOptions options) {
  options.timeout += time_left();
  options.is_outdated = [&] {
    const Endpoints others = cluster_->AndOutsiders(Choose(*cluster_, calls, IsUnanswered, false));
    return router_.FindLaterLayout(cluster_->layout, others,
                                   std::min(kWhileItIsSilent, time_left()));
  };
  wire::CallAll(method, calls, options);
  ++count_;
  const auto succeeded = [](const wire::Call& call) { return call.reply.ok(); };
  return std::all_of(calls.begin(), calls.end(), succeeded) ? absl::OkStatus() : Recover(calls);
}

absl::Status Attempts::Recover(Calls calls) {
  std::vector<wire::Call> failed;
  absl::Status misrouting;
  for (const wire::Call& call : calls) {
    if (WasMisrouted(call)) misrouting = call.reply.status();
    if (!call.reply.ok() && !absl::IsFailedPrecondition(call.reply.status()))
      failed.push_back({.reply = call.reply});
  }
  if (!failed.empty()) {
    if (!std::all_of(failed.begin(), failed.end(), ReportsLostRows) ||
        !router_.FindLaterLayoutAfterLoss(*cluster_, time_left()))
      return wire::WorstError(failed);
  } else {
    // A shard that has left knows where its partitions went, but not where they are now.
    const Endpoints asked = !retry_.is_at_longest_pause()
                                ? Choose(*cluster_, calls, WasMisrouted, true)
                                : cluster_->endpoints;
    const Router::Poll poll =
        router_.Ask(cluster_->layout, asked, std::min(kWhileItIsSilent, time_left()));
    const auto is_held = [&](const wire::Call& call) {
      return WasMisrouted(call) && std::ranges::count(poll.with_cuts, call.endpoint) > 0;
    };
    if (!poll.outdated)
      return std::ranges::any_of(calls, is_held) ? AwaitSave() : Pause(misrouting);
  }
  cluster_ = router_.cluster();
  if (retry_.has_time()) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat(wire::WorstError(calls).message(), ", and time ran out while partitions moved"));
}

// A shard gives a snapshot up if its reader stands still, so this wait ends. It does not count as
// an attempt, since narrower routes would not help.
absl::Status Attempts::AwaitSave() {
  std::this_thread::sleep_until(After(kWhileASaveReads));
  retry_.NoteProgress();
  --count_;
  return absl::OkStatus();
}

absl::Status Attempts::Pause(const absl::Status& obstacle) {
  retry_.Pause();
  cluster_ = router_.cluster();
  if (retry_.has_time()) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat(obstacle.message(), "; a move did not end in time, so see `embank status`"));
}

}  // namespace embank::internal
