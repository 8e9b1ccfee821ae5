#include "client/read/lookup.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "client/batch/shard_request.h"
#include "client/read/placement.h"
#include "client/read/reply_rows.h"
#include "client/read/small_lookup.h"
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

constexpr size_t kMostCachedOutputBytes = size_t{12} << 20;

size_t OutputBytes(std::span<const LookupArguments> all) {
  size_t bytes = 0;
  for (const LookupArguments& one : all) bytes += one.target.rows() * one.target.table->row_bytes();
  return bytes;
}

class LookupCall {
 public:
  LookupCall(Router& router, std::span<const LookupArguments> all, const DataOptions& options)
      : router_(router), all_(all), value_type_(options.value_type), lookups_(all.size()) {
    const std::shared_ptr<const Cluster> cluster = router.cluster();
    const Writing writing =
        OutputBytes(all) > kMostCachedOutputBytes ? Writing::kPastTheCache : Writing::kCached;
    ParallelTry(all.size(), PlanningCost(all), [&](size_t i) {
      lookups_[i] =
          std::make_unique<TableLookup>(all[i], cluster->layout, options.pool_on_shards, writing);
      return absl::OkStatus();
    }).IgnoreError();
    for (size_t i = 0; i < all.size(); ++i) {
      plans_.push_back(&lookups_[i]->plan());
      tables_.push_back(all[i].target.table.get());
    }
  }

  // Also after an exception, no shard writes to the outputs later.
  ~LookupCall() {
    if (may_write_later_) placement_.Disown();
  }

  absl::Status Run(const wire::SharedOutputs& outputs) {
    const std::vector<Wave> waves = CutIntoWaves(plans_, router_.cluster()->endpoints.size());
    // After a fork, a page that this process has written no longer shows what shards write. So the
    // shards must have done before the client starts, which takes a single wave.
    if (waves.size() == 1 && value_type_ == wire::ValueType::kFloat32)
      placement_ = Placement(outputs.file(), all_, lookups_);
    for (const Wave& wave : waves) EMBANK_RETURN_IF_ERROR(Fetch(wave));
    return ParallelTry(lookups_.size(), OutputBytes(all_), [&](size_t i) {
      lookups_[i]->Finish();
      return absl::OkStatus();
    });
  }

 private:
  // For each piece of a wave, the partitions whose rows have not come.
  using Missing = std::vector<std::vector<uint32_t>>;

  // What is missing after the first attempt is fetched piece by piece, so that no partial sum is
  // added twice.
  absl::Status Fetch(const Wave& wave) {
    Delivery delivery(router_);
    absl::StatusOr<Missing> missing = Attempt(wave, delivery);
    if (missing.ok() && may_write_later_) {
      std::exchange(placement_, {}).Disown();  // Which takes the other shards' rows with it.
      may_write_later_ = false;
      Delivery again(router_);
      missing = Attempt(wave, again);
    }
    EMBANK_RETURN_IF_ERROR(missing.status());
    placement_ = {};
    for (size_t piece = 0; piece < missing->size(); ++piece) {
      if ((*missing)[piece].empty()) continue;
      for (Delivery rest(router_, (*missing)[piece]); !rest.done();)
        EMBANK_RETURN_IF_ERROR(Attempt({&wave[piece], 1}, rest).status());
    }
    return absl::OkStatus();
  }

  // It accepts no rows if it leaves may_write_later_ set.
  absl::StatusOr<Missing> Attempt(std::span<const Piece> wave, Delivery& delivery) {
    const Routes routes = delivery.routes();
    const std::vector<ShardRequest> requests = RouteWave(wave, plans_, routes, EmptyParts::kNone);
    std::vector<wire::Call> calls = UnwrittenCalls(routes, requests);

    // Rows are taken as they come. Partial sums are added in the order of the shards, so that the
    // bits do not depend on which one answers first.
    absl::Status status;
    std::vector<bool> is_accepted(calls.size());
    const auto accept = [&](size_t i) {
      if (!is_accepted[i]) status.Update(Accept(requests[i], calls[i]));
      is_accepted[i] = true;
    };
    const auto is_due = [&](size_t i) {
      const bool follows = i > 0 && requests[i - 1].piece == requests[i].piece;
      const auto is_pooled = [&](const Cut& cut) { return plans_[cut.plan]->pooled(); };
      return !follows || is_accepted[i - 1] ||
             std::ranges::none_of(wave[requests[i].piece], is_pooled);
    };
    wire::CallOptions options{.outputs = placement_.file()};
    options.write_request = [&](size_t i) { calls[i] = MakeLookup(routes, requests[i]); };
    options.on_reply = [&](size_t i) {
      if (placement_.file() != nullptr && (may_write_later_ || calls.back().attempts == 0)) return;
      for (; i < calls.size() && calls[i].reply.ok() && is_due(i); ++i) accept(i);
    };
    const absl::Status called = delivery.Call(wire::kLookup, calls, std::move(options));
    may_write_later_ = may_write_later_ && std::ranges::any_of(calls, [](const wire::Call& call) {
                         return !call.reply.ok() && !call.refused;
                       });
    EMBANK_RETURN_IF_ERROR(called);
    for (size_t i = 0; i < calls.size() && !may_write_later_; ++i) {
      if (calls[i].reply.ok()) accept(i);
    }
    EMBANK_RETURN_IF_ERROR(status);

    Missing missing(delivery.done() ? 0 : wave.size());
    for (size_t i = 0; i < calls.size() && !delivery.done(); ++i) {
      const std::vector<uint32_t> partitions = UnfinishedPartitions(routes, {&calls[i], 1});
      std::ranges::copy(partitions, std::back_inserter(missing[requests[i].piece]));
    }
    return missing;
  }

  wire::Call MakeLookup(const Routes& routes, const ShardRequest& request) {
    v1::LookupRequest header;
    header.set_generation(router_.generation());
    header.set_values_dtype(wire::ToProto(value_type_));
    wire::CallWriter writer = routes.StartCall(request.route);
    EncodeParts(request, tables_, *header.mutable_parts(), writer.message());
    for (int i = 0; i < header.parts_size(); ++i)
      header.mutable_parts(i)->set_as_stored(FormOf(request.parts[i]).as_stored());
    if (writer.shares_memory() && placement_.Write(request, writer.message()))
      may_write_later_ = true;
    return std::move(writer).Finish(header, request.value_bytes);
  }

  ReplyRows FormOf(const ShardRequest::Part& part) const {
    return {tables_[part.plan]->entry.spec, !part.share->offsets.empty(), value_type_};
  }

  absl::Status Accept(const ShardRequest& request, const wire::Call& call) {
    v1::LookupReply reply;
    EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::DecodeReply(call, reply));
    const auto rows_in_reply = [&](const ShardRequest::Part& part) {
      return reply.placed() && placement_.Has(part.plan) ? 0 : part.share->rows().size();
    };
    size_t bytes = 0;
    for (const ShardRequest::Part& part : request.parts)
      bytes += rows_in_reply(part) * FormOf(part).row_bytes();
    EMBANK_RETURN_IF_ERROR(CheckReplyBytes(call, arrays.values, bytes));
    NoteSteps(request, tables_, reply.steps());
    std::vector<wire::ValueRows> values;
    values.reserve(request.parts.size());
    for (const ShardRequest::Part& part : request.parts)
      values.push_back(FormOf(part).Read(arrays.values, rows_in_reply(part)));
    return ParallelTry(values.size(), bytes, [&](size_t i) {
      TableLookup& lookup = *lookups_[request.parts[i].plan];
      values[i].rows.empty() ? lookup.AcceptPlaced()
                             : lookup.Accept(request.parts[i].share->rows(), values[i].rows);
      return absl::OkStatus();
    });
  }

  Router& router_;
  const std::span<const LookupArguments> all_;
  const wire::ValueType value_type_;

  // These three have an entry for each lookup.
  std::vector<std::unique_ptr<TableLookup>> lookups_;
  std::vector<const BatchPlan*> plans_;
  std::vector<TableState*> tables_;

  Placement placement_;
  bool may_write_later_ = false;  // A shard that has not answered has been given places.
};

}  // namespace

absl::Status RunLookups(Router& router, std::span<const LookupArguments> lookups,
                        const DataOptions& options, const wire::SharedOutputs& outputs) {
  for (const auto& [target, out] : lookups) {
    EMBANK_RETURN_IF_ERROR(
        AboutTable(target.table->entry.spec.name, target.Check("the output", out.size())));
  }
  const absl::Status status = CatchExhaustion("the client", [&] {
    EMBANK_ASSIGN_OR_RETURN(const bool is_done, TrySmallLookups(router, lookups, options));
    return is_done ? absl::OkStatus() : LookupCall(router, lookups, options).Run(outputs);
  });
  return AboutTables(lookups, status);
}

}  // namespace embank::internal
