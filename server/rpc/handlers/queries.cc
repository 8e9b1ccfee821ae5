// The calls that compute something over all the stored rows of some partitions.
#include <algorithm>
#include <utility>
#include <vector>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/rows/batch_checks.h"
#include "common/wire/tallies.h"
#include "server/queries/nearest.h"
#include "server/queries/tally.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

// Answers with what answer(sweep, holdings) makes of the partitions that `request` names.
template <typename Request, typename Answer>
absl::Status AnswerBySweep(const Services& services, const Request& request, const LateReply& reply,
                           Answer answer) {
  EMBANK_ASSIGN_OR_RETURN(Shard::Visit visit,
                          services.shard.Enter(request.generation(), Shard::Stay::kLong));
  EMBANK_ASSIGN_OR_RETURN(const auto table, FindTable(*visit.holdings, request));
  EMBANK_ASSIGN_OR_RETURN(const auto partitions, ReadPartitions(*table, request.partitions()));
  Sweep sweep(*table, partitions, reply.has_ended);
  const Reply message = answer(sweep, *visit.holdings);
  visit.pass.reset();
  EMBANK_RETURN_IF_ERROR(services.shard.CheckDevice());
  reply.send(message);
  return absl::OkStatus();
}

absl::StatusOr<Search> ReadSearch(const v1::NearestRequest& request, wire::Arrays& arrays,
                                  size_t dim) {
  const size_t count = request.queries();
  if (count == 0 || request.k() == 0)
    return absl::InvalidArgumentError("a search needs a query, and a k of at least 1");
  EMBANK_RETURN_IF_ERROR(CheckLimit("queries", request.queries(), kMaxRequestQueries));
  EMBANK_RETURN_IF_ERROR(
      CheckLimit("results", int64_t{request.queries()} * request.k(), kMaxRequestResults));
  const size_t excluded = arrays.ids.remaining() / sizeof(int64_t);
  EMBANK_RETURN_IF_ERROR(CheckLimit("IDs", static_cast<int64_t>(excluded), kMaxRequestIds));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("ids", arrays.ids, excluded * sizeof(int64_t)));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("offsets", arrays.offsets, count * sizeof(int64_t)));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("weights", arrays.weights, count * sizeof(float)));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("values", arrays.values, count * dim * sizeof(float)));

  Search search{request.k(),
                request.cosine() ? Metric::kCosine : Metric::kDot,
                arrays.values.Read<float>(count * dim),
                {},
                arrays.weights.Read<float>(count)};
  EMBANK_RETURN_IF_ERROR(CheckQueries(search.queries, dim));
  std::vector<int64_t> offsets = arrays.offsets.Read<int64_t>(count);
  EMBANK_RETURN_IF_ERROR(CheckOffsets(offsets, excluded));
  offsets.push_back(static_cast<int64_t>(excluded));
  for (size_t q = 0; q < count; ++q) {
    std::ranges::sort(
        search.excluded.emplace_back(arrays.ids.Read<int64_t>(offsets[q + 1] - offsets[q])));
  }
  return search;
}

wire::Message ReplyWithNearest(const std::vector<BestRows>& best, size_t k) {
  Neighbours found;
  AppendNeighbours(best, k, found);
  const auto& [ids, scores] = found;
  wire::MessageWriter writer;
  writer.AddArray(wire::Field::kIds, ids.size() * sizeof(int64_t)).Append(ids);
  writer.AddArray(wire::Field::kValues, scores.size() * sizeof(float)).Append(scores);
  return std::move(writer).Finish(v1::NearestReply());
}

}  // namespace

absl::Status HandleNearest(const Services& services, const wire::Message& message,
                           // NOLINTNEXTLINE(performance-unnecessary-value-param): As below.
                           LateReply reply) {
  v1::NearestRequest request;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, request));
  return AnswerBySweep(services, request, reply, [&](Sweep& sweep, const Holdings&) -> Reply {
    EMBANK_ASSIGN_OR_RETURN(const Search search,
                            ReadSearch(request, arrays, sweep.table().format().dim));
    EMBANK_ASSIGN_OR_RETURN(const std::vector<BestRows> best, FindNearest(sweep, search));
    return ReplyWithNearest(best, search.k);
  });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): It is the signature of a handler.
absl::Status HandleStats(const Services& services, const wire::Message& message, LateReply reply) {
  v1::StatsRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  return AnswerBySweep(
      services, request, reply, [&](Sweep& sweep, const Holdings& holdings) -> Reply {
        // A table that was loaded from a checkpoint does not know its own initializer.
        const std::vector<TableEntry>& listed = holdings.catalog.tables;
        const auto entry = std::ranges::find(listed, request.table_id(), &TableEntry::id);
        const TableSpec& spec = entry == listed.end() ? sweep.table().spec() : entry->spec;
        EMBANK_ASSIGN_OR_RETURN(const RowTally tally, TallyRows(sweep, spec.init, request.step()));
        return wire::Encode(wire::ToProto(tally));
      });
}

}  // namespace embank
