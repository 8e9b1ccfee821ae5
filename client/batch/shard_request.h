// Turns a piece into one request for each shard that it touches.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "client/batch/batch_plan.h"
#include "client/batch/table_state.h"
#include "client/routing/cluster.h"
#include "common/transport/call.h"
#include "common/wire/message.h"
#include "embank/v1/shard.pb.h"

namespace embank::internal {

struct ShardRequest {
  struct Part {
    size_t plan;  // As in its Cut.
    Share share;
  };

  size_t member;
  std::vector<Part> parts;
  size_t value_bytes = 0;  // Of the rows that go to or come from the shard.
};

// Which shards get a part for a cut although they have none of its IDs.
enum class EmptyParts {
  kNone,
  kOneIfNoneHasAny,  // The owner of partition 0.
  kAll,              // That have partitions.
};

// It leaves out members that have no endpoint.
std::vector<ShardRequest> RoutePiece(const Piece& piece, std::span<const BatchPlan* const> plans,
                                     const Cluster& cluster, EmptyParts empty_parts);

// Writes all but the values. `tables` goes by plan.
void EncodeParts(const ShardRequest& request, std::span<TableState* const> tables,
                 google::protobuf::RepeatedPtrField<v1::Part>& parts, wire::MessageWriter& writer);

// A call for a request that has no values. `header` has all its fields but the parts, and
// add_arrays(writer, is_local) may add to it.
template <typename Header, typename Extra>
wire::Call MakeCall(const Cluster& cluster, const ShardRequest& request,
                    std::span<TableState* const> tables, Header& header, Extra add_arrays) {
  std::shared_ptr<wire::LocalChannel> channel = cluster.LeaseChannel(request.member);
  wire::MessageWriter writer(channel);
  EncodeParts(request, tables, *header.mutable_parts(), writer);
  add_arrays(writer, channel != nullptr);
  return {cluster.endpoints[request.member].get(), std::move(writer).Finish(header),
          request.value_bytes, std::move(channel), request.member};
}

// Catches up with the steps that other clients have taken, as given in the reply to `request`.
void NoteSteps(const ShardRequest& request, std::span<TableState* const> tables,
               const google::protobuf::RepeatedField<int64_t>& steps);

}  // namespace embank::internal
