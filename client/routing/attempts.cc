#include "client/routing/attempts.h"

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"

namespace embank::internal {
namespace {

constexpr absl::Duration kLongestPause = absl::Milliseconds(8);

// How long the other members have to say whether a shard is still one of them.
constexpr absl::Duration kWhileItIsSilent = absl::Milliseconds(250);

using Calls = std::span<const wire::Call>;

bool IsUnanswered(const wire::Call& call) { return absl::IsUnknown(call.reply.status()); }

bool WasMisrouted(const wire::Call& call) {
  return absl::IsFailedPrecondition(call.reply.status()) && !call.called_off;
}

// So says a shard that has been removed, and then restarted.
bool MetAStranger(const wire::Call& call) { return absl::IsDataLoss(call.reply.status()); }

// The members for which it is `wanted` whether they have such a call.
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

std::vector<uint32_t> Counting(uint32_t begin, size_t end) {
  std::vector<uint32_t> numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

}  // namespace

absl::Status Attempts::Call(const char* method, std::span<wire::Call> calls,
                            wire::CallOptions options) {
  options.timeout += time_left();
  options.is_outdated = [&] {
    const Endpoints others = Choose(*cluster_, calls, IsUnanswered, false);
    return router_.Outdates(cluster_->layout, others, std::min(kWhileItIsSilent, time_left()));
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
    if (!std::all_of(failed.begin(), failed.end(), MetAStranger) ||
        !router_.OutdatesALoss(*cluster_, time_left()))
      return wire::WorstError(failed);
  } else {
    // A shard that has left knows where its partitions went, but not where they are now.
    const Endpoints asked =
        pause_ < kLongestPause ? Choose(*cluster_, calls, WasMisrouted, true) : cluster_->endpoints;
    if (!router_.Outdates(cluster_->layout, asked, std::min(kWhileItIsSilent, time_left())))
      return Pause(misrouting);
  }
  cluster_ = router_.cluster();
  if (Clock::now() < deadline_) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat(wire::WorstError(calls).message(), ", and time ran out while partitions moved"));
}

absl::Status Attempts::Pause(const absl::Status& obstacle) {
  std::this_thread::sleep_until(std::min(After(pause_), deadline_));
  pause_ = std::min(2 * pause_, kLongestPause);
  cluster_ = router_.cluster();
  if (Clock::now() < deadline_) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat(obstacle.message(), "; a move did not end in time, so see `embank status`"));
}

Delivery::Delivery(Router& router, uint32_t begin, uint32_t end) : Delivery(router) {
  if (end - begin < lanes_->layout.PartitionCount()) MakeLanes(Counting(begin, end));
}

absl::Status Delivery::Call(const char* method, std::span<wire::Call> calls,
                            wire::CallOptions options) {
  EMBANK_RETURN_IF_ERROR(attempts_.Call(method, calls, std::move(options)));
  const std::shared_ptr<const Cluster> lanes = std::exchange(lanes_, nullptr);
  std::vector<uint32_t> unfinished;
  for (const wire::Call& call : calls) {
    if (call.reply.ok()) continue;
    const std::vector<uint32_t> partitions = lanes->layout.PartitionsOf(call.lane);
    unfinished.insert(unfinished.end(), partitions.begin(), partitions.end());
  }
  if (unfinished.empty()) return absl::OkStatus();
  if (unfinished.size() < unfinished_ && attempts_.count() > 1) attempts_.NoteProgress();
  unfinished_ = unfinished.size();
  MakeLanes(unfinished);
  return absl::OkStatus();
}

void Delivery::StartOver() { lanes_ = attempts_.cluster(); }

void Delivery::MakeLanes(const std::vector<uint32_t>& partitions) {
  const std::shared_ptr<const Cluster> cluster = attempts_.cluster();
  const size_t members = cluster->endpoints.size();
  const size_t ways = size_t{1} << 3 * std::min(attempts_.count() / 3, 2);  // 1, 8 or 64.
  // Each call through shared memory takes a large buffer.
  Cluster lanes{{cluster->layout.generation, {}, 0, {}}, {}, cluster->timeout, ways > 1};
  lanes.layout.members.resize(members * ways + 1);
  lanes.layout.placement =
      PartitionMap(std::vector<uint32_t>(cluster->layout.PartitionCount(), members * ways));
  lanes.endpoints.resize(members * ways + 1);
  std::vector<size_t> dealt(members);
  for (const uint32_t partition : partitions) {
    const uint32_t owner = cluster->layout.OwnerOf(partition);
    const size_t lane = owner * ways + dealt[owner]++ % ways;
    lanes.layout.placement.SetOwner(partition, lane);
    lanes.endpoints[lane] = cluster->endpoints[owner];
  }
  lanes_ = std::make_shared<const Cluster>(std::move(lanes));
}

}  // namespace embank::internal
