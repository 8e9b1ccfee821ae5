#include "server/rpc/remote_peers.h"

#include "common/transport/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"
#include "common/wire/shipments.h"

namespace embank {
namespace {

v1::ClaimRequest MakeClaim(const Member& member, uint64_t generation) {
  v1::ClaimRequest request;
  request.set_instance(member.instance);
  request.set_generation(generation);
  return request;
}

}  // namespace

wire::Endpoint* RemotePeers::EndpointOf(const Member& member) {
  MutexLock lock(mutex_);
  return &endpoints_.try_emplace(member.address, member.address, network_).first->second;
}

absl::Status RemotePeers::CallOne(const Member& member, const char* method, wire::Message request,
                                  absl::Duration timeout) {
  wire::Call call{EndpointOf(member), std::move(request)};
  wire::CallAll(method, {&call, 1}, {.timeout = timeout});
  return call.reply.status();
}

absl::Status RemotePeers::Claim(const Member& member, uint64_t generation, absl::Duration timeout) {
  return CallOne(member, wire::kClaim, wire::Encode(MakeClaim(member, generation)), timeout);
}

absl::Status RemotePeers::Ship(const Member& receiver, const Shipment& shipment,
                               absl::Duration timeout) {
  return CallOne(receiver, wire::kShip, wire::EncodeShipment(shipment, receiver.instance), timeout);
}

absl::Status RemotePeers::Activate(const Member& receiver, uint64_t generation, uint64_t move,
                                   absl::Duration timeout) {
  v1::ActivateRequest request;
  request.set_instance(receiver.instance);
  request.set_generation(generation);
  request.set_move(move);
  return CallOne(receiver, wire::kActivate, wire::Encode(request), timeout);
}

std::vector<absl::StatusOr<ShardReport>> RemotePeers::Describe(std::span<const Member> members,
                                                               absl::Duration timeout) {
  v1::DescribeRequest request;
  request.set_without_tables(true);
  std::vector<wire::Call> calls;
  for (const Member& member : members) calls.push_back({EndpointOf(member), wire::Encode(request)});
  wire::CallAll(wire::kDescribe, calls, {.timeout = timeout});
  std::vector<absl::StatusOr<ShardReport>> reports;
  for (const wire::Call& call : calls) {
    v1::DescribeReply reply;
    const absl::Status status = wire::DecodeReply(call, reply).status();
    reports.push_back(status.ok() ? wire::FromProto(reply) : status);
  }
  return reports;
}

void RemotePeers::Release(std::span<const Member> members, uint64_t generation,
                          absl::Duration timeout) {
  std::vector<wire::Call> calls;
  for (const Member& member : members) {
    v1::ClaimRequest request = MakeClaim(member, generation);
    request.set_release(true);
    calls.push_back({EndpointOf(member), wire::Encode(request)});
  }
  wire::CallAll(wire::kClaim, calls, {.timeout = timeout});
}

std::vector<absl::StatusOr<Outcome>> RemotePeers::Sync(std::span<const Member> members,
                                                       const Catalog& catalog,
                                                       absl::Duration timeout) {
  v1::SyncRequest request;
  *request.mutable_catalog() = wire::ToProto(catalog);
  request.set_wait_ms(wire::ToWaitMs(timeout / 2));
  std::vector<wire::Call> calls;
  for (const Member& member : members) {
    request.set_instance(member.instance);
    calls.push_back({EndpointOf(member), wire::Encode(request)});
  }
  // The coordinator repeats this itself, and a shard that is building is slow to answer on purpose.
  // But it needs all the answers at once, which it might never get if connections break in turn.
  wire::CallAll(wire::kSync, calls, {.timeout = timeout, .repeat = wire::Repeat::kOnceIfBroken});

  std::vector<absl::StatusOr<Outcome>> outcomes;
  for (const wire::Call& call : calls) {
    v1::SyncReply reply;
    const absl::Status status = wire::DecodeReply(call, reply).status();
    outcomes.push_back(status.ok() ? absl::StatusOr<Outcome>(wire::FromProto(reply.work()))
                                   : status);
  }
  return outcomes;
}

}  // namespace embank
