#include "client/batch/shard_request.h"

#include <utility>

#include <embank/limits.h>

#include "client/batch/limits.h"
#include "common/base/portable.h"
#include "common/threads/atomic_max.h"
#include "common/transport/shared_file.h"

namespace embank::internal {
namespace {

static_assert(kPieceBytes + kMaxRequestHeaderBytes < wire::shm::kBufferBytes);

template <typename T>
void WriteByUnit(const ShardRequest& request, std::span<const T> ShardRequest::Part::*array,
                 wire::Field field, wire::MessageWriter& writer) {
  size_t count = 0;
  for (const ShardRequest::Part& part : request.parts)
    count += (part.*array).empty() ? 0 : part.share->units.size();
  wire::ArrayWriter out = writer.AddArray(field, count * sizeof(T));
  for (const ShardRequest::Part& part : request.parts) {
    const std::span<const T> items = part.*array;
    if (items.empty()) continue;
    const std::span<const uint32_t> units = part.share->units;
    std::byte* const start = out.Reserve(units.size() * sizeof(T));
    for (size_t i = 0; i < units.size(); ++i) Store(start, i, items[units[i]]);
  }
}

void RouteCut(const Cut& cut, const BatchPlan& plan, const Routes& routes, EmptyParts empty_parts,
              std::span<ShardRequest> requests, std::span<const uint8_t> has_partitions) {
  const auto shares = plan.Split(cut.begin, cut.end, {routes.placement(), routes.count()});
  for (ShardRequest& request : requests) {
    const Share& share = (*shares)[request.route];
    const bool gets_empty = empty_parts == EmptyParts::kAll
                                ? has_partitions[request.route] != 0
                                : empty_parts == EmptyParts::kOneIfNoneHasAny &&
                                      cut.begin == cut.end &&
                                      request.route == routes.placement().OwnerOf(0);
    if (!routes.IsOpen(request.route) || (share.units.empty() && !gets_empty)) continue;
    request.value_bytes += share.rows().size() * plan.row_bytes();
    request.parts.push_back({cut.plan, {shares, &share}, plan.ids(), plan.weights()});
  }
}

}  // namespace

std::vector<ShardRequest> RouteWave(std::span<const Piece> wave, Plans plans, const Routes& routes,
                                    EmptyParts empty_parts) {
  std::vector<uint8_t> has_partitions;
  if (empty_parts == EmptyParts::kAll) {
    has_partitions.resize(routes.count());
    for (const uint32_t route : routes.placement().owners()) has_partitions[route] = 1;
  }
  std::vector<ShardRequest> requests;
  requests.reserve(wave.size() * routes.count());
  for (size_t piece = 0; piece < wave.size(); ++piece) {
    for (size_t route = 0; route < routes.count(); ++route)
      requests.push_back({.route = route, .parts = {}, .piece = piece});
    for (const Cut& cut : wave[piece])
      RouteCut(cut, *plans[cut.plan], routes, empty_parts, std::span(requests).last(routes.count()),
               has_partitions);
  }
  std::erase_if(requests, [](const ShardRequest& request) { return request.parts.empty(); });
  return requests;
}

std::vector<wire::Call> UnwrittenCalls(const Routes& routes,
                                       std::span<const ShardRequest> requests) {
  std::vector<wire::Call> calls;
  calls.reserve(requests.size());
  for (const ShardRequest& request : requests)
    calls.push_back({.endpoint = &routes.EndpointOf(request.route), .tag = request.route});
  return calls;
}

void EncodeParts(const ShardRequest& request, std::span<TableState* const> tables,
                 google::protobuf::RepeatedPtrField<v1::Part>& parts, wire::MessageWriter& writer) {
  size_t bags = 0;
  for (const auto& [plan, share, ids, weights] : request.parts) {
    v1::Part& part = *parts.Add();
    part.set_table_id(tables[plan]->entry.id);
    part.set_epoch(tables[plan]->epoch);
    part.set_mirror(tables[plan]->mirror);
    part.set_id_count(static_cast<uint32_t>(share->units.size()));
    part.set_bag_count(static_cast<uint32_t>(share->offsets.size()));
    part.set_weighted(!weights.empty() && !share->units.empty());
    bags += share->offsets.size();
  }
  WriteByUnit(request, &ShardRequest::Part::ids, wire::Field::kIds, writer);
  wire::ArrayWriter offsets = writer.AddArray(wire::Field::kOffsets, bags * sizeof(int64_t));
  for (const ShardRequest::Part& part : request.parts) offsets.Append(part.share->offsets);
  WriteByUnit(request, &ShardRequest::Part::weights, wire::Field::kWeights, writer);
}

void NoteSteps(const ShardRequest& request, std::span<TableState* const> tables,
               const google::protobuf::RepeatedField<int64_t>& steps) {
  for (int i = 0; i < steps.size() && i < std::ssize(request.parts); ++i) {
    RaiseTo(tables[request.parts[i].plan]->step, steps[i]);
  }
}

}  // namespace embank::internal
