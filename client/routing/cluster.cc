#include "client/routing/cluster.h"

#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>

#include "client/routing/fork_guard.h"
#include "common/base/address.h"
#include "common/base/status_macros.h"
#include "common/model/outcome.h"
#include "common/transport/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

bool HasAddressOf(const wire::Endpoint& endpoint, const Endpoints& all) {
  return std::ranges::any_of(all,
                             [&](const auto& one) { return one->address() == endpoint.address(); });
}

Reports Ask(const Endpoints& endpoints, const wire::CallOptions& options) {
  const wire::Message request = wire::Encode(v1::DescribeRequest());
  std::vector<wire::Call> calls;
  for (const auto& endpoint : endpoints) calls.push_back({endpoint.get(), request});
  wire::CallAll(wire::kDescribe, calls, options);

  Reports reports;
  for (const wire::Call& call : calls) {
    v1::DescribeReply reply;
    absl::Status status = wire::DecodeReply(call, reply).status();
    if (!status.ok() && !IsTransient(status) && !absl::IsCancelled(status) &&
        !absl::IsUnauthenticated(status)) {
      status = absl::FailedPreconditionError(absl::StrCat(call.endpoint->address(),
                                                          " does not answer like an embank shard (",
                                                          status.ToString(), ")"));
    }
    reports.push_back(status.ok() ? wire::FromProto(reply) : status);
  }
  return reports;
}

}  // namespace

std::vector<std::string> Cluster::addresses() const {
  std::vector<std::string> all;
  all.reserve(endpoints.size());
  for (const auto& endpoint : endpoints) all.push_back(endpoint->address());
  return all;
}

Cluster Cluster::With(const Layout& other) const {
  Cluster next{other, {}, timeout, listed};
  for (const Member& member : other.members) {
    const std::optional<uint32_t> index = layout.IndexOf(member.instance);
    next.endpoints.push_back(index ? endpoints[*index]
                                   : std::make_shared<wire::Endpoint>(member.address, network()));
  }
  constexpr size_t kMostFormer = 8;
  for (const Endpoints* old : {&endpoints, &former}) {
    for (const auto& one : *old) {
      if (next.former.size() < kMostFormer && !HasAddressOf(*one, next.endpoints))
        next.former.push_back(one);
    }
  }
  return next;
}

Endpoints Cluster::AndOutsiders(Endpoints shards) const {
  for (const Endpoints* known : {&listed, &former}) {
    for (const auto& one : *known) {
      if (!HasAddressOf(*one, endpoints) && !HasAddressOf(*one, shards)) shards.push_back(one);
    }
  }
  return shards;
}

absl::StatusOr<std::vector<Member>> MembersOf(const Endpoints& listed, const Reports& reports) {
  std::vector<Member> members;
  for (size_t i = 0; i < listed.size(); ++i) {
    const std::string& advertised = reports[i]->advertised_address;
    members.push_back(
        {advertised.empty() ? listed[i]->address() : advertised, reports[i]->instance});
  }
  EMBANK_RETURN_IF_ERROR(ValidateMembers(members));
  return members;
}

absl::StatusOr<Endpoints> MakeEndpoints(const std::vector<std::string>& addresses,
                                        const wire::SharedNetwork& network) {
  EMBANK_RETURN_IF_ERROR(CheckNotForked());
  if (addresses.empty()) return absl::InvalidArgumentError("no shard addresses were given");
  Endpoints endpoints;
  for (const std::string& address : addresses) {
    EMBANK_RETURN_IF_ERROR(ValidateShardAddress(address));
    endpoints.push_back(std::make_shared<wire::Endpoint>(address, network));
  }
  return endpoints;
}

absl::Status FailureOf(const wire::Endpoint& endpoint, const ShardReport& report) {
  // Any other shard that is asked here is blank, and so has lost nothing.
  return {
      report.checkpoint != 0 ? absl::StatusCode::kDataLoss : absl::StatusCode::kFailedPrecondition,
      absl::StrCat("shard ", endpoint.address(), " ", report.failure)};
}

absl::Status CheckSameReplicas(const wire::Endpoint& one, const ShardReport& its,
                               const wire::Endpoint& other, const ShardReport& others) {
  if (its.protection.value_or(Protection()).name == others.protection.value_or(Protection()).name)
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("shards ", one.address(), " and ", other.address(),
                   " were not started with the same --replicas and --name"));
}

Reports Probe(const Endpoints& endpoints, absl::Duration timeout) {
  return Ask(endpoints, {.timeout = timeout, .repeat = wire::Repeat::kNever});
}

absl::StatusOr<Reports> ProbeAll(const Endpoints& endpoints, absl::Duration timeout) {
  Reports reports = Ask(endpoints, {.timeout = timeout});
  for (size_t i = 0; i < reports.size(); ++i) {
    if (reports[i].ok() && !reports[i]->failure.empty())
      return FailureOf(*endpoints[i], *reports[i]);
  }
  for (const auto& report : reports) EMBANK_RETURN_IF_ERROR(report.status());
  return reports;
}

}  // namespace embank::internal
