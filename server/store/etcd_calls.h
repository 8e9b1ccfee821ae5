// The one call of etcd's that embank makes.
#pragma once

#include <string>

#include <absl/status/statusor.h>

#include "common/base/status_macros.h"
#include "common/net/grpc_types.h"
#include "etcd/kv.pb.h"

namespace embank {

inline constexpr char kEtcdTxn[] = "/etcdserverpb.KV/Txn";

template <typename Proto>
absl::StatusOr<Proto> ParseEtcdMessage(const grpc::ByteBuffer& bytes) {
  EMBANK_ASSIGN_OR_RETURN(const wire::Message message, wire::FromGrpc(bytes));
  Proto proto;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, proto).status());
  return proto;
}

}  // namespace embank
