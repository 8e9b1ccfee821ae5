// Turns each piece into one request for each route that it touches.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include "client/batch/pieces.h"
#include "client/batch/table_state.h"
#include "client/routing/routes.h"
#include "common/transport/call.h"
#include "common/wire/message.h"
#include "embank/v1/shard.pb.h"

namespace embank::internal {

struct ShardRequest {
  struct Part {
    size_t plan;  // As in its Cut.
    std::shared_ptr<const Share> share;
    std::span<const int64_t> ids;         // What the share's units stand for.
    std::span<const float> weights = {};  // For each of those, or empty.
  };

  size_t route;
  std::vector<Part> parts;
  size_t value_bytes = 0;  // Of the rows that go to or come from the shard.
  size_t piece = 0;        // Its index in the wave.
};

// Which shards get a part for a cut although they have none of its IDs.
enum class EmptyParts {
  kNone,
  kOneIfNoneHasAny,  // The owner of partition 0.
  kAll,              // That have partitions.
};

// In the order of the pieces, and within each of the routes. It leaves out the closed route.
std::vector<ShardRequest> RouteWave(std::span<const Piece> wave, Plans plans, const Routes& routes,
                                    EmptyParts empty_parts);

// Calls that lack their requests, which CallOptions::write_request is to supply.
std::vector<wire::Call> UnwrittenCalls(const Routes& routes,
                                       std::span<const ShardRequest> requests);

// Writes all but the values. `tables` goes by plan.
void EncodeParts(const ShardRequest& request, std::span<TableState* const> tables,
                 google::protobuf::RepeatedPtrField<v1::Part>& parts, wire::MessageWriter& writer);

// A call for `request`. `header` has all its fields but the parts, and add_arrays(writer) may add
// to the message.
template <typename Header, typename AddArrays>
wire::Call MakeCall(const Routes& routes, const ShardRequest& request,
                    std::span<TableState* const> tables, Header header, AddArrays add_arrays) {
  wire::CallWriter writer = routes.StartCall(request.route);
  EncodeParts(request, tables, *header.mutable_parts(), writer.message());
  add_arrays(writer);
  return std::move(writer).Finish(header, request.value_bytes);
}

template <typename Header>
wire::Call MakeCall(const Routes& routes, const ShardRequest& request,
                    std::span<TableState* const> tables, const Header& header) {
  return MakeCall(routes, request, tables, header, [](wire::CallWriter& /*writer*/) {});
}

// Catches up with the steps that other clients have taken, as given in the reply to `request`.
void NoteSteps(const ShardRequest& request, std::span<TableState* const> tables,
               const google::protobuf::RepeatedField<int64_t>& steps);

}  // namespace embank::internal
