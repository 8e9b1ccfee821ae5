#include "client/lookup.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "client/shard_request.h"
#include "client/table_lookup.h"
#include "common/exhaustion.h"
#include "common/parallel.h"
#include "common/status_macros.h"
#include "common/wire/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"
#include "common/wire/values.h"

namespace embank::internal {
namespace {

class LookupCall {
 public:
  LookupCall(const Cluster& cluster, std::span<const LookupArguments> all,
             const ClientOptions& options)
      : cluster_(cluster), dtype_(options.wire_dtype) {
    for (const LookupArguments& arguments : all) {
      plans_.push_back(
          &lookups_.emplace_back(arguments, cluster.layout, options.pool_on_shards).plan());
      tables_.push_back(arguments.target.table.get());
    }
  }

  absl::Status Run() {
    for (const Piece& piece : CutIntoPieces(plans_)) EMBANK_RETURN_IF_ERROR(Fetch(piece));
    for (TableLookup& lookup : lookups_) lookup.Finish();
    return absl::OkStatus();
  }

 private:
  absl::Status Fetch(const Piece& piece) {
    const std::vector<ShardRequest> requests =
        RoutePiece(piece, plans_, cluster_.layout, EmptyCuts::kSkip);
    std::vector<wire::Call> calls;
    for (const ShardRequest& request : requests) {
      v1::LookupRequest header;
      header.set_generation(cluster_.layout.generation);
      header.set_values_dtype(wire::ToProto(dtype_));
      wire::Endpoint* const endpoint = cluster_.endpoints[request.member].get();
      std::shared_ptr<wire::LocalChannel> channel = endpoint->LeaseChannel();
      wire::MessageWriter writer(channel);
      EncodeParts(request, tables_, *header.mutable_parts(), writer);
      calls.push_back(
          {endpoint, std::move(writer).Finish(header), request.value_bytes, std::move(channel)});
    }

    // Rows are copied as they come. Partial sums wait to be added in the order of the shards, so
    // that the bits do not depend on which one answers first.
    const bool in_order = std::any_of(piece.begin(), piece.end(),
                                      [&](const Cut& cut) { return plans_[cut.plan]->pooled(); });
    absl::Status status;
    const auto accept = [&](size_t i) { status.Update(Accept(requests[i], calls[i])); };
    wire::CallOptions options{.timeout = cluster_.timeout};
    if (!in_order) options.on_reply = accept;
    wire::CallAll(wire::kLookup, calls, options);
    EMBANK_RETURN_IF_ERROR(wire::WorstError(calls));
    for (size_t i = 0; in_order && i < calls.size(); ++i) accept(i);
    return status;
  }

  absl::Status Accept(const ShardRequest& request, const wire::Call& call) {
    v1::LookupReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(call, reply));
    const size_t expected = wire::WireBytes(request.value_bytes, dtype_);
    if (arrays.values.remaining() != expected) {
      return absl::InternalError(absl::StrCat("shard ", call.endpoint->address(), " sent ",
                                              arrays.values.remaining(), " bytes of rows, not ",
                                              expected));
    }
    NoteSteps(request, tables_, reply.steps());
    std::vector<wire::ValueRows> values;
    values.reserve(request.parts.size());
    for (const auto& [plan, share] : request.parts) {
      values.push_back(
          wire::ReadValues(arrays.values, share.rows.size(), tables_[plan]->dim(), dtype_));
    }
    return ParallelTry(values.size(), request.value_bytes, [&](size_t i) {
      lookups_[request.parts[i].plan].Accept(request.parts[i].share.rows, values[i].rows);
      return absl::OkStatus();
    });
  }

  const Cluster& cluster_;
  const DType dtype_;
  std::deque<TableLookup> lookups_;
  std::vector<const BatchPlan*> plans_;
  std::vector<TableState*> tables_;
};

}  // namespace

absl::Status RunLookups(const Cluster& cluster, std::span<const LookupArguments> lookups,
                        const ClientOptions& options) {
  for (const auto& [target, out] : lookups) {
    EMBANK_RETURN_IF_ERROR(
        AboutTable(target.table->entry.spec.name, target.Check("the output", out.size())));
  }
  return AboutTables(lookups, CatchExhaustion("the client", [&] {
                       return LookupCall(cluster, lookups, options).Run();
                     }));
}

}  // namespace embank::internal
