#include "server/replication/store_link.h"

#include <optional>
#include <string>

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "server/replication/messages.h"

namespace embank {

absl::StatusOr<failover::StoreAnswer> StoreLink::Call(const failover::StoreCall& call) {
  CatalogStore::Exchange exchange{.expected = TagOf(call.cluster, call.version)};
  if (call.next) {
    exchange.action = CatalogStore::Action::kPut;
    exchange.tag = TagOf(call.next->cluster, call.next->version);
    exchange.value = RosterToProto(*call.next).SerializeAsString();
  }
  EMBANK_ASSIGN_OR_RETURN(const CatalogStore::Answer answer,
                          store_.Call(exchange, node_.lease() / 2));
  if (answer.matched || !answer.value) return failover::StoreAnswer{answer.matched};
  EMBANK_ASSIGN_OR_RETURN(failover::SharedRoster found, ParseRoster(*answer.value));
  return failover::StoreAnswer{false, std::move(found)};
}

void StoreLink::Run() {
  CopyState& state = node_.shard().copy_state();
  while (!node_.is_halted()) {
    std::optional<failover::StoreCall> call;
    {
      SharedNode::Access node(node_);
      call = node->NextStoreCall(BootTime());
      if (!call) {
        node.Wait(SharedNode::kStore, After(node_.lease() / 20));
        continue;
      }
    }
    absl::StatusOr<failover::StoreAnswer> answer;
    const absl::Status status =
        CatchExhaustion("the shard", [&] { return (answer = Call(*call)).status(); });
    std::string problem(status.message());
    {
      const SharedNode::Access node(node_);
      node->EndStoreCall(*call, status.ok() ? std::optional(*answer) : std::nullopt, BootTime());
      node.Wake(SharedNode::kStoreAnswer);
      if (node->store_state() == failover::Node::StoreState::kBehind)
        problem = "it has lost the cluster's catalog, or has an older one than the shards";
    }
    if (!problem.empty())
      problem = absl::StrCat("etcd at ", store_.address(), " cannot be used: ", problem);
    if (state.store_problem().empty() && !problem.empty())
      spdlog::warn("{}; training goes on, but nothing can fail over", problem);
    if (!state.store_problem().empty() && problem.empty()) spdlog::info("etcd can be used again");
    state.SetStoreProblem(std::move(problem));
  }
}

}  // namespace embank
