#include "server/rpc/grpc_peers.h"

#include "common/wire/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"

namespace embank {
namespace {

v1::ClaimRequest MakeClaim(const Member& member, uint64_t generation) {
  v1::ClaimRequest request;
  request.set_instance(member.instance);
  request.set_generation(generation);
  return request;
}

}  // namespace

wire::Endpoint* GrpcPeers::EndpointOf(const Member& member) {
  std::lock_guard lock(mutex_);
  return &endpoints_.try_emplace(member.address, member.address).first->second;
}

absl::Status GrpcPeers::Claim(const Member& member, uint64_t generation, absl::Duration timeout) {
  wire::Call call{EndpointOf(member), wire::Encode(MakeClaim(member, generation))};
  wire::CallAll(wire::kClaim, {&call, 1}, {.timeout = timeout});
  return call.reply.status();
}

void GrpcPeers::Release(std::span<const Member> members, uint64_t generation,
                        absl::Duration timeout) {
  std::vector<wire::Call> calls;
  for (const Member& member : members) {
    v1::ClaimRequest request = MakeClaim(member, generation);
    request.set_release(true);
    calls.push_back({EndpointOf(member), wire::Encode(request)});
  }
  wire::CallAll(wire::kClaim, calls, {.timeout = timeout});
}

std::vector<absl::StatusOr<Outcome>> GrpcPeers::Sync(std::span<const Member> members,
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
  wire::CallAll(wire::kSync, calls, {.timeout = timeout, .retry = wire::Retry::kNever});

  std::vector<absl::StatusOr<Outcome>> outcomes;
  for (const wire::Call& call : calls) {
    v1::SyncReply reply;
    const absl::Status status = wire::DecodeReply(call, reply).status();
    outcomes.push_back(status.ok() ? absl::StatusOr<Outcome>(wire::FromProto(reply.build()))
                                   : status);
  }
  return outcomes;
}

}  // namespace embank
