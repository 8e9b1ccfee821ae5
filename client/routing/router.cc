#include "client/routing/router.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "common/model/outcome.h"
#include "common/threads/retry.h"
#include "common/transport/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

std::shared_ptr<const Cluster> RecognizeMembers(Cluster cluster) {
  for (size_t i = 0; i < cluster.endpoints.size(); ++i)
    cluster.endpoints[i]->Recognize(cluster.layout.members[i].instance);
  return std::make_shared<const Cluster>(std::move(cluster));
}

}  // namespace

Router::Router(Cluster cluster)
    : generation_(cluster.layout.generation),
      timeout_(cluster.timeout),
      cluster_(RecognizeMembers(std::move(cluster))) {}

Router::Router(const Router& other, absl::Duration timeout)
    : generation_(other.generation_), timeout_(timeout), cluster_(other.cluster()) {}

std::shared_ptr<const Cluster> Router::cluster() const {
  MutexLock lock(mutex_);
  return cluster_;
}

void Router::Learn(Layout layout) {
  // A shard may fail over during a restore.
  if (RestorersGeneration(layout.generation) == generation_) layout.generation = generation_;
  MutexLock lock(mutex_);
  const Layout& known = cluster_->layout;
  if (layout.generation != generation_ || layout.version <= known.version ||
      layout.PartitionCount() != known.PartitionCount())
    return;
  cluster_ = RecognizeMembers(cluster_->With(layout));
}

Router::Poll Router::Ask(const Layout& known, const Endpoints& shards, absl::Duration timeout) {
  const auto has_later = [&] { return cluster()->layout.version > known.version; };
  if (has_later()) return {.outdated = true};
  Poll poll;
  v1::DescribeRequest request;
  request.set_without_tables(true);
  const wire::Message message = wire::Encode(request);
  std::vector<wire::Call> calls;
  for (const auto& endpoint : shards) calls.push_back({endpoint.get(), message});
  const auto learn = [&](const wire::Call& call) {
    v1::DescribeReply reply;
    if (!wire::DecodeReply(call, reply).ok()) return false;
    if (const absl::StatusOr<ShardReport> report = wire::FromProto(reply); report.ok()) {
      if (report->has_cuts) poll.with_cuts.push_back(call.endpoint);
      poll.heard_a_member |= report->layout && report->layout->generation == generation_;
      if (const auto& layout = report->layout ? report->layout : report->last_layout)
        Learn(*layout);
    }
    return has_later();
  };
  wire::CallAll(wire::kDescribe, calls,
                {.timeout = timeout, .repeat = wire::Repeat::kNever, .ends_all = learn});
  poll.outdated = has_later();
  for (const wire::Call& call : calls) poll.missed_one |= IsTransient(call.reply.status());
  return poll;
}

bool Router::FindLaterLayout(const Layout& known, const Endpoints& shards, absl::Duration timeout) {
  return Ask(known, shards, timeout).outdated;
}

bool Router::FindLaterLayoutAfterLoss(const Cluster& known, absl::Duration timeout) {
  constexpr absl::Duration kForOneLook = absl::Seconds(2);
  constexpr absl::Duration kOnceAMemberAgrees = absl::Milliseconds(500);  // It may lag behind.
  Endpoints shards = known.endpoints;
  std::copy_if(known.listed.begin(), known.listed.end(), std::back_inserter(shards),
               [&](const auto& one) {
                 return std::count(known.endpoints.begin(), known.endpoints.end(), one) == 0;
               });
  const Deadline soon = After(kOnceAMemberAgrees);
  for (Retry retry({absl::Milliseconds(50)}, timeout);; retry.Pause()) {
    const Poll poll = Ask(known.layout, shards, std::min(kForOneLook, retry.time_left()));
    if (poll.heard_a_member) retry.EndBy(soon);
    if (poll.outdated || !poll.missed_one || !retry.has_time()) return poll.outdated;
  }
}

std::shared_ptr<const Cluster> Router::Refresh() {
  constexpr int kMostLooks = 4;  // While partitions move, there is always a later one.
  for (int look = 0; look < kMostLooks; ++look) {
    const std::shared_ptr<const Cluster> known = cluster();
    const absl::Duration patience = std::min(timeout_ / 4, absl::Seconds(1));
    const Poll poll = Ask(known->layout, known->endpoints, patience);
    if (!poll.outdated &&
        (poll.heard_a_member || !FindLaterLayout(known->layout, known->AndOutsiders({}), patience)))
      break;
  }
  return cluster();
}

}  // namespace embank::internal
