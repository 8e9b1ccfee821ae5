// Turns a piece into one request for each shard that it touches.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <absl/status/statusor.h>

#include "client/batch_plan.h"
#include "client/table_state.h"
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

// What becomes of a cut that has no IDs.
enum class EmptyCuts { kSkip, kSendToOneShard };

std::vector<ShardRequest> RoutePiece(const Piece& piece, std::span<const BatchPlan* const> plans,
                                     const Layout& layout, EmptyCuts empty_cuts);

// Writes all but the values. `tables` goes by plan.
void EncodeParts(const ShardRequest& request, std::span<TableState* const> tables,
                 google::protobuf::RepeatedPtrField<v1::Part>& parts, wire::MessageWriter& writer);

// Catches up with the steps that other clients have taken, as given in the reply to `request`.
void NoteSteps(const ShardRequest& request, std::span<TableState* const> tables,
               const google::protobuf::RepeatedField<int64_t>& steps);

}  // namespace embank::internal
