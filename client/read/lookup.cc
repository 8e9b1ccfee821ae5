#include "client/read/lookup.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "client/batch/shard_request.h"
#include "client/read/table_lookup.h"
#include "client/routing/delivery.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/threads/parallel.h"
#include "common/transport/call.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"
#include "common/wire/values.h"

namespace embank::internal {
namespace {

class LookupCall {
 public:
  LookupCall(Router& router, std::span<const LookupArguments> all, const DataOptions& options,
             std::shared_ptr<wire::OutputFile> outputs)
      : router_(router), value_type_(options.value_type), outputs_(std::move(outputs)) {
    const std::shared_ptr<const Cluster> cluster = router.cluster();
    for (const LookupArguments& arguments : all) {
      plans_.push_back(
          &lookups_.emplace_back(arguments, cluster->layout, options.pool_on_shards).plan());
      tables_.push_back(arguments.target.table.get());
      const bool may_place = outputs_ && value_type_ == wire::ValueType::kFloat32 &&
                             !arguments.target.bags && !arguments.out.empty();
      offsets_.push_back(may_place ? outputs_->OffsetOf(std::as_bytes(arguments.out))
                                   : std::nullopt);
    }
  }

  absl::Status Run() {
    const std::vector<Piece> pieces = CutIntoPieces(plans_);
    // After a fork, a page that this process has written no longer shows what shards write. So the
    // shards must have done before the client starts, which takes a single piece.
    if (pieces.size() != 1) offsets_.assign(offsets_.size(), std::nullopt);
    for (const Piece& piece : pieces) {
      for (Delivery delivery(router_); !delivery.done();) {
        EMBANK_RETURN_IF_ERROR(Fetch(piece, delivery));
        offsets_.assign(offsets_.size(), std::nullopt);
      }
    }
    for (TableLookup& lookup : lookups_) lookup.Finish();
    return absl::OkStatus();
  }

  // Keeps shards that have not answered from writing to the outputs later.
  void Disown() const {
    for (const std::optional<size_t>& offset : offsets_) {
      if (offset && unanswered_) outputs_->Disown(*offset);
    }
  }

 private:
  absl::Status Fetch(const Piece& piece, Delivery& delivery) {
    const Routes routes = delivery.routes();
    const std::vector<ShardRequest> requests = RoutePiece(piece, plans_, routes, EmptyParts::kNone);
    std::vector<wire::Call> calls;
    bool placing = false;
    for (const ShardRequest& request : requests) {
      v1::LookupRequest header;
      header.set_generation(router_.generation());
      header.set_values_dtype(wire::ToProto(value_type_));
      calls.push_back(
          MakeCall(routes, request, tables_, std::move(header), [&](wire::CallWriter& writer) {
            if (writer.shares_memory() && WritePlaces(request, writer.message())) placing = true;
          }));
    }

    // Rows are copied as they come. Partial sums wait to be added in the order of the shards, so
    // that the bits do not depend on which one answers first.
    const bool in_order = placing || std::any_of(piece.begin(), piece.end(), [&](const Cut& cut) {
                            return plans_[cut.plan]->pooled();
                          });
    absl::Status status;
    const auto accept = [&](size_t i) { status.Update(Accept(requests[i], calls[i])); };
    wire::CallOptions options{.outputs = placing ? outputs_.get() : nullptr};
    if (!in_order) options.on_reply = accept;
    unanswered_ = placing;
    const absl::Status called = delivery.Call(wire::kLookup, calls, std::move(options));
    unanswered_ = placing && std::any_of(calls.begin(), calls.end(), [](const wire::Call& call) {
                    return !call.reply.ok() && !call.refused;
                  });
    EMBANK_RETURN_IF_ERROR(called);
    if (unanswered_) {
      Disown();  // Which takes the other shards' rows with it.
      delivery.StartOver();
      return status;
    }
    for (size_t i = 0; in_order && i < calls.size(); ++i) {
      if (calls[i].reply.ok()) accept(i);
    }
    return status;
  }

  // False if no part's output is shared.
  bool WritePlaces(const ShardRequest& request, wire::MessageWriter& writer) const {
    const auto is_shared = [&](const ShardRequest::Part& part) {
      return offsets_[part.plan].has_value();
    };
    if (std::none_of(request.parts.begin(), request.parts.end(), is_shared)) return false;
    std::vector<uint32_t> places;
    for (const auto& [plan, share] : request.parts) {
      const size_t first = places.size();
      places.resize(first + share.rows.size(), wire::kNoPlace);
      const std::optional<size_t> offset = offsets_[plan];
      const TableLookup& lookup = lookups_[plan];
      for (size_t i = 0; offset && i < share.rows.size(); ++i) {
        places[first + i] =
            static_cast<uint32_t>(*offset / sizeof(float) + lookup.PlaceOf(share.rows[i]));
      }
    }
    writer.AddArray(wire::Field::kPlaces, places.size() * sizeof(uint32_t)).Append(places);
    return true;
  }

  absl::Status Accept(const ShardRequest& request, const wire::Call& call) {
    v1::LookupReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(call, reply));
    const auto rows_in_reply = [&](const ShardRequest::Part& part) {
      return reply.placed() && offsets_[part.plan] ? 0 : part.share.rows.size();
    };
    size_t bytes = 0;
    for (const ShardRequest::Part& part : request.parts)
      bytes += rows_in_reply(part) * plans_[part.plan]->row_bytes();
    if (arrays.values.remaining() != wire::WireBytes(bytes, value_type_)) {
      return absl::InternalError(absl::StrCat("shard ", call.endpoint->address(), " sent ",
                                              arrays.values.remaining(), " bytes of rows, not ",
                                              wire::WireBytes(bytes, value_type_)));
    }
    NoteSteps(request, tables_, reply.steps());
    std::vector<wire::ValueRows> values;
    values.reserve(request.parts.size());
    for (const ShardRequest::Part& part : request.parts) {
      values.push_back(wire::ReadValues(arrays.values, rows_in_reply(part),
                                        tables_[part.plan]->dim(), value_type_));
    }
    return ParallelTry(values.size(), bytes, [&](size_t i) {
      const auto& [plan, share] = request.parts[i];
      values[i].rows.empty() ? lookups_[plan].AcceptPlaced()
                             : lookups_[plan].Accept(share.rows, values[i].rows);
      return absl::OkStatus();
    });
  }

  Router& router_;
  const wire::ValueType value_type_;
  const std::shared_ptr<wire::OutputFile> outputs_;
  // These four have an entry for each lookup.
  std::deque<TableLookup> lookups_;
  std::vector<const BatchPlan*> plans_;
  std::vector<TableState*> tables_;
  std::vector<std::optional<size_t>> offsets_;  // In outputs_, if shards may write there.
  bool unanswered_ = false;
};

}  // namespace

absl::Status RunLookups(Router& router, std::span<const LookupArguments> lookups,
                        const DataOptions& options, const wire::SharedOutputs& outputs) {
  for (const auto& [target, out] : lookups) {
    EMBANK_RETURN_IF_ERROR(
        AboutTable(target.table->entry.spec.name, target.Check("the output", out.size())));
  }
  std::optional<LookupCall> call;
  const absl::Status status = CatchExhaustion(
      "the client", [&] { return call.emplace(router, lookups, options, outputs.file()).Run(); });
  if (call) call->Disown();
  return AboutTables(lookups, status);
}

}  // namespace embank::internal
