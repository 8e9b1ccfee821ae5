// Client::AddShards and Client::RemoveShards.
#include <algorithm>

#include <embank/client.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/routing/control_call.h"
#include "client/routing/maybe_applied.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank {
namespace internal {
namespace {

constexpr uint32_t kReportEveryMs = 250;

int64_t MovedPartitions(const Layout& before, const Layout& after) {
  int64_t moved = 0;
  for (uint32_t i = 0; i < before.PartitionCount(); ++i)
    moved += before.MemberWith(i) != after.MemberWith(i) ? 1 : 0;
  return moved;
}

absl::StatusOr<int64_t> Rebalance(Router& router, v1::RebalanceRequest request,
                                  const ReshardOptions& options) {
  const std::shared_ptr<const Cluster> before = router.cluster();
  request.set_generation(router.generation());
  request.set_wait_ms(std::min(ControlWaitMs(router.timeout()), kReportEveryMs));
  int64_t total = 0;
  const auto observe = [&](const Outcome& now) {
    total = std::max(total, now.moved + now.unmoved);
    if (options.progress && (now.unmoved > 0 || now.moved > 0))
      options.progress(total - now.unmoved, total);
  };
  Outcome outcome;
  do {
    request.set_id(RandomId());
    request.set_layout_version(router.cluster()->layout.version);
    outcome = RunOnCoordinator(router, wire::kRebalance, wire::Encode(request), observe);
    if (!absl::IsOutOfRange(outcome.status)) break;
    outcome = Outcome::Waiting(LearnLayout(router));
  } while (outcome.status.ok());
  // Without the new layout, the count and the client's addresses would be wrong.
  if (outcome.done) {
    const absl::Status learned = LearnLayout(router);
    if (!learned.ok() && outcome.status.ok()) outcome = Outcome::Waiting(learned);
  }
  if (!outcome.done) router.Refresh();
  const int64_t moved = MovedPartitions(before->layout, router.cluster()->layout);
  if (outcome.done && outcome.status.ok()) return moved;
  if (outcome.done && moved == 0) return outcome.status;
  return MarkMaybeApplied(outcome.status,
                          "some partitions may have moved, and running it again does the rest");
}

}  // namespace
}  // namespace internal

absl::StatusOr<int64_t> Client::AddShards(const std::vector<std::string>& addresses,
                                          const ReshardOptions& options) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  EMBANK_ASSIGN_OR_RETURN(const internal::Endpoints listed,
                          internal::MakeEndpoints(addresses, router->cluster()->network()));
  EMBANK_ASSIGN_OR_RETURN(const internal::Reports reports,
                          internal::ProbeAll(listed, router->timeout()));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<Member> members, internal::MembersOf(listed, reports));
  v1::RebalanceRequest request;
  for (const Member& member : members) *request.add_add() = wire::ToProto(member);
  EMBANK_RETURN_IF_ERROR(internal::RequireFeaturesOfTables(*router, listed, reports));
  return internal::Rebalance(*router, request, options);
}

absl::StatusOr<int64_t> Client::RemoveShards(const std::vector<std::string>& addresses,
                                             const ReshardOptions& options) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  EMBANK_ASSIGN_OR_RETURN(const internal::Endpoints listed,
                          internal::MakeEndpoints(addresses, router->cluster()->network()));
  EMBANK_RETURN_IF_ERROR(internal::LearnLayout(*router));
  const std::shared_ptr<const internal::Cluster> cluster = router->cluster();
  v1::RebalanceRequest request;
  for (const auto& endpoint : listed) {
    request.add_remove_addresses(endpoint->address());
    const int found = request.remove_size();
    for (size_t i = 0; i < cluster->endpoints.size(); ++i) {
      const Member& member = cluster->layout.members[i];
      if (endpoint->address() == member.address ||
          endpoint->address() == cluster->endpoints[i]->address())
        request.add_remove(member.instance);
    }
    if (request.remove_size() > found) continue;
    // It may be a member's other name.
    const auto report =
        internal::Probe({endpoint}, std::min(router->timeout(), absl::Seconds(2)))[0];
    if (report.ok()) request.add_remove(report->instance);
  }
  return internal::Rebalance(*router, request, options);
}

}  // namespace embank
