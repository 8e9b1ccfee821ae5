#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/wire/convert.h"
#include "common/wire/values.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

constexpr size_t kCacheBytes = size_t{128} << 10;

using Places = std::vector<uint32_t>;

// For each part, where its rows go in `outputs`; nothing if they go into the reply.
absl::StatusOr<std::vector<Places>> ReadPlaces(const std::vector<RequestPart>& parts,
                                               wire::ArrayReader& array,
                                               std::span<std::byte> outputs) {
  std::vector<Places> all(parts.size());
  if (array.remaining() == 0 || outputs.empty()) return all;
  size_t rows = 0;
  for (const RequestPart& part : parts) rows += part.value_rows;
  EMBANK_RETURN_IF_ERROR(CheckArraySize("places", array, rows * sizeof(uint32_t)));
  for (size_t i = 0; i < parts.size(); ++i) {
    Places places = array.Read<uint32_t>(parts[i].value_rows);
    if (places.empty() || places[0] == wire::kNoPlace) continue;
    const size_t last = *std::max_element(places.begin(), places.end());
    if (parts[i].has_bags || last * sizeof(float) + parts[i].row_bytes() > outputs.size()) {
      return absl::InvalidArgumentError("a place is for a bag, or not within the output file");
    }
    all[i] = std::move(places);
  }
  return all;
}

absl::Status LookUpPart(const RequestPart& part, std::byte* out, std::span<const uint32_t> places) {
  EMBANK_ASSIGN_OR_RETURN(const Selection selection, part.table->Select(part.ids));
  if (part.has_bags) {
    memset(out, 0, part.value_bytes());
    part.table->Pool(selection, part.bags, part.weights, out);
  } else {
    part.table->Lookup(selection, out, places);
  }
  return absl::OkStatus();
}

absl::Status LookUpStored(const RequestPart& part, std::byte* out) {
  if (part.has_bags || !IsFrozen(part.table->spec()))
    return absl::InvalidArgumentError("only a frozen table's own rows travel as they are stored");
  EMBANK_ASSIGN_OR_RETURN(const Selection selection, part.table->Select(part.ids));
  part.table->traffic().rows_read += std::ssize(part.ids);
  part.table->ReadRecords(selection, out);
  return absl::OkStatus();
}

}  // namespace

Reply HandleLookup(const Services& services, const wire::Message& message) {
  google::protobuf::Arena arena;
  auto& request = *google::protobuf::Arena::CreateMessage<v1::LookupRequest>(&arena);
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, request));
  EMBANK_ASSIGN_OR_RETURN(const wire::ValueType value_type,
                          wire::ValueTypeFromProto(request.values_dtype()));
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit, services.shard.Enter(request.generation()));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<RequestPart> parts,
                          ReadParts(visit, request.parts(), arrays));
  // With a few IDs in each table, a kernel would wait for each row's memory in turn.
  if (parts.size() > 1 && NamedBytes(parts) <= kCacheBytes) {
    for (const RequestPart& part : parts) part.table->Prefetch(part.ids);
  }
  EMBANK_ASSIGN_OR_RETURN(const std::vector<Places> places,
                          ReadPlaces(parts, arrays.values, services.outputs));
  const auto reply_bytes = [&](size_t i) -> size_t {
    if (!places[i].empty()) return 0;
    return request.parts(static_cast<int>(i)).as_stored()
               ? parts[i].value_rows * parts[i].table->format().weight_bytes
               : wire::WireBytes(parts[i].value_bytes(), value_type);
  };
  size_t total = 0;
  for (size_t i = 0; i < parts.size(); ++i) total += reply_bytes(i);
  wire::MessageWriter writer(services.reply_memory);
  wire::ArrayWriter values = writer.AddArray(wire::Field::kValues, total);
  std::vector<std::byte*> outs(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) outs[i] = values.Reserve(reply_bytes(i));

  EMBANK_RETURN_IF_ERROR(ForEachPart(parts, [&](int i) {
    if (!places[i].empty()) return LookUpPart(parts[i], services.outputs.data(), places[i]);
    if (request.parts(i).as_stored()) return LookUpStored(parts[i], outs[i]);
    return wire::WriteValues(outs[i], parts[i].value_bytes(), value_type,
                             [&](std::byte* out) { return LookUpPart(parts[i], out, {}); });
  }));
  EMBANK_RETURN_IF_ERROR(services.shard.CheckDevice());
  v1::LookupReply reply;
  for (const RequestPart& part : parts) reply.add_steps(part.table->step());
  reply.set_placed(!services.outputs.empty());
  return std::move(writer).Finish(reply);
}

}  // namespace embank
