#include "client/batch/shard_request.h"

#include <utility>

#include <embank/limits.h>

#include "common/threads/atomic_max.h"
#include "common/transport/shared_file.h"

namespace embank::internal {
namespace {

static_assert(kPieceBytes + kMaxRequestHeaderBytes < wire::shm::kBufferBytes);

template <typename T>
void WriteArray(const ShardRequest& request, std::vector<T> Share::*array, wire::Field field,
                wire::MessageWriter& writer) {
  size_t count = 0;
  for (const ShardRequest::Part& part : request.parts) count += (part.share.*array).size();
  wire::ArrayWriter out = writer.AddArray(field, count * sizeof(T));
  for (const ShardRequest::Part& part : request.parts) out.Append(part.share.*array);
}

}  // namespace

std::vector<ShardRequest> RoutePiece(const Piece& piece, std::span<const BatchPlan* const> plans,
                                     const Routes& routes, EmptyParts empty_parts) {
  const PartitionMap& placement = routes.placement();
  std::vector<ShardRequest> requests(routes.count());
  for (size_t route = 0; route < requests.size(); ++route) requests[route].route = route;
  for (const Cut& cut : piece) {
    std::vector<Share> shares =
        plans[cut.plan]->Split(cut.begin, cut.end, {placement, routes.count()});
    for (ShardRequest& request : requests) {
      Share& share = shares[request.route];
      const bool gets_empty = empty_parts == EmptyParts::kAll
                                  ? placement.HasPartitions(request.route)
                                  : empty_parts == EmptyParts::kOneIfNoneHasAny &&
                                        cut.begin == cut.end &&
                                        request.route == placement.OwnerOf(0);
      if (!routes.IsOpen(request.route) || (share.ids.empty() && !gets_empty)) continue;
      request.value_bytes += share.rows.size() * plans[cut.plan]->row_bytes();
      request.parts.push_back({cut.plan, std::move(share)});
    }
  }
  std::erase_if(requests, [](const ShardRequest& request) { return request.parts.empty(); });
  return requests;
}

void EncodeParts(const ShardRequest& request, std::span<TableState* const> tables,
                 google::protobuf::RepeatedPtrField<v1::Part>& parts, wire::MessageWriter& writer) {
  for (const auto& [plan, share] : request.parts) {
    v1::Part& part = *parts.Add();
    part.set_table_id(tables[plan]->entry.id);
    part.set_id_count(static_cast<uint32_t>(share.ids.size()));
    part.set_bag_count(static_cast<uint32_t>(share.offsets.size()));
    part.set_weighted(!share.weights.empty());
  }
  WriteArray(request, &Share::ids, wire::Field::kIds, writer);
  WriteArray(request, &Share::offsets, wire::Field::kOffsets, writer);
  WriteArray(request, &Share::weights, wire::Field::kWeights, writer);
}

void NoteSteps(const ShardRequest& request, std::span<TableState* const> tables,
               const google::protobuf::RepeatedField<int64_t>& steps) {
  for (int i = 0; i < steps.size() && i < std::ssize(request.parts); ++i) {
    RaiseTo(tables[request.parts[i].plan]->step, steps[i]);
  }
}

}  // namespace embank::internal
