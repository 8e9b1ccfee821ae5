#include "client/read/small_lookup.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include <embank/limits.h>
#include <google/protobuf/arena.h>

#include "client/read/reply_rows.h"
#include "client/routing/delivery.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/rows/row_ops.h"
#include "common/threads/atomic_max.h"
#include "common/wire/methods.h"
#include "embank/v1/shard.pb.h"

namespace embank::internal {
namespace {

constexpr size_t kMostIds = 1024;
constexpr size_t kMostBytes = size_t{256} << 10;

bool IsSmall(std::span<const LookupArguments> lookups, const DataOptions& options) {
  size_t ids = 0;
  size_t bytes = 0;
  for (const auto& [target, out] : lookups) {
    if (!IsFrozen(target.table->entry.spec) || (!options.pool_on_shards && target.NeedsPooling()))
      return false;
    ids += target.ids.size();
    bytes += target.ids.size() * target.table->row_bytes();
  }
  return options.value_type == wire::ValueType::kFloat32 && ids <= kMostIds && bytes <= kMostBytes;
}

static_assert(kMostIds <= kMaxRequestParts);

// All that one shard is asked.
class Request {
 public:
  // A lookup's IDs come in their order. `row` is the output row that this one adds to, or fills.
  void Add(const LookupArguments& lookup, bool is_pooled, size_t position, uint32_t row) {
    if (parts_.empty() || parts_.back().lookup != &lookup) parts_.push_back({&lookup, is_pooled});
    Part& part = parts_.back();
    if (part.rows == 0 || rows_.back() != row) {
      if (is_pooled) offsets_.push_back(part.ids);
      rows_.push_back(row);
      ++part.rows;
    }
    ++part.ids;
    ids_.push_back(lookup.target.ids[position]);
    if (const auto weights = lookup.target.weights(); !weights.empty())
      weights_.push_back(weights[position]);
  }

  bool empty() const { return parts_.empty(); }

  wire::Call Write(wire::CallWriter writer, uint64_t generation) const {
    google::protobuf::Arena arena;
    auto& header = *google::protobuf::Arena::CreateMessage<v1::LookupRequest>(&arena);
    header.set_generation(generation);
    for (const Part& own : parts_) {
      v1::Part& part = *header.add_parts();
      part.set_table_id(own.table().entry.id);
      part.set_epoch(own.table().epoch);
      part.set_id_count(own.ids);
      part.set_bag_count(own.is_pooled ? own.rows : 0);
      part.set_weighted(!own.lookup->target.weights().empty());
      part.set_as_stored(own.form().as_stored());
    }
    const auto add = [&]<typename T>(wire::Field field, const std::vector<T>& items) {
      writer.message().AddArray(field, items.size() * sizeof(T)).Append(items);
    };
    add(wire::Field::kIds, ids_);
    add(wire::Field::kOffsets, offsets_);
    add(wire::Field::kWeights, weights_);
    return std::move(writer).Finish(header, ReplyBytes());
  }

  absl::Status Accept(const wire::Call& call) const {
    v1::LookupReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(call, reply));
    EMBANK_RETURN_IF_ERROR(CheckReplyBytes(call, arrays.values, ReplyBytes()));
    std::span<const uint32_t> rest = rows_;
    for (int i = 0; const Part& part : parts_) {
      if (i < reply.steps_size()) RaiseTo(part.table().step, reply.steps(i++));
      const wire::ValueRows values = part.form().Read(arrays.values, part.rows);
      const size_t stride = part.lookup->target.row_stride();
      const std::span<float> out = part.lookup->out;
      if (part.is_pooled) {
        AddRows(values.rows, rest.first(part.rows), part.table().dim(),
                std::as_writable_bytes(out).data(), stride);
      } else {
        for (size_t row = 0; row < part.rows; ++row)
          memcpy(&out[rest[row] * stride], values.rows[row], part.table().row_bytes());
      }
      rest = rest.subspan(part.rows);
    }
    return absl::OkStatus();
  }

 private:
  struct Part {
    const LookupArguments* lookup;
    bool is_pooled;
    uint32_t ids = 0;
    uint32_t rows = 0;

    TableState& table() const { return *lookup->target.table; }
    ReplyRows form() const { return {table().entry.spec, is_pooled, wire::ValueType::kFloat32}; }
  };

  size_t ReplyBytes() const {
    size_t bytes = 0;
    for (const Part& part : parts_) bytes += part.rows * part.form().row_bytes();
    return bytes;
  }

  std::vector<Part> parts_;
  std::vector<int64_t> ids_;
  std::vector<int64_t> offsets_;
  std::vector<float> weights_;
  std::vector<uint32_t> rows_;  // In its lookup's output, for each row of the reply.
};

// Deals its IDs out, and clears the rows that sums will be added to.
void Prepare(const LookupArguments& lookup, const PartitionMap& placement,
             std::vector<Request>& requests) {
  const Target& target = lookup.target;
  const Partitioner partitioner = placement.partitioner();
  const bool is_pooled = target.NeedsPooling();
  size_t position = 0;
  for (uint32_t row = 0; row < target.rows(); ++row) {
    if (is_pooled) memset(&lookup.out[row * target.row_stride()], 0, target.table->row_bytes());
    for (const size_t end = position + (is_pooled ? target.BagSize(row) : 1); position < end;
         ++position) {
      const uint32_t owner = placement.OwnerOf(partitioner.Partition(target.ids[position]));
      requests[owner].Add(lookup, is_pooled, position, row);
    }
  }
}

}  // namespace

absl::StatusOr<bool> TrySmallLookups(Router& router, std::span<const LookupArguments> lookups,
                                     const DataOptions& options) {
  if (!IsSmall(lookups, options)) return false;
  Delivery delivery(router);
  const Routes routes = delivery.routes();
  std::vector<Request> requests(routes.count());
  for (const LookupArguments& lookup : lookups) Prepare(lookup, routes.placement(), requests);
  std::vector<wire::Call> calls;
  for (size_t route = 0; route < requests.size(); ++route) {
    if (!requests[route].empty())
      calls.push_back({.endpoint = &routes.EndpointOf(route), .tag = route});
  }
  wire::CallOptions how{.stay_awake = absl::Microseconds(200)};
  how.write_request = [&](size_t i) {
    calls[i] = requests[calls[i].tag].Write(routes.StartCall(calls[i].tag), router.generation());
  };
  EMBANK_RETURN_IF_ERROR(delivery.Call(wire::kLookup, calls, std::move(how)));
  if (!delivery.done()) return false;
  for (const wire::Call& call : calls) EMBANK_RETURN_IF_ERROR(requests[call.tag].Accept(call));
  for (const auto& [target, out] : lookups) target.TurnSumsIntoMeans(out);
  return true;
}

}  // namespace embank::internal
