#include "client/write/group_state.h"

#include <algorithm>
#include <optional>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "client/admin/catalog_calls.h"
#include "client/routing/delivery.h"
#include "client/routing/maybe_applied.h"
#include "client/write/write_batch.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/model/features.h"
#include "common/threads/atomic_max.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

// The shards' deadline comes this much before the client's, because only they know who is missing.
constexpr absl::Duration kTimeToHear = absl::Seconds(1);

constexpr absl::Duration kUntilAnOldShardIsAskedAgain = absl::Minutes(1);

std::pair<uint64_t, uint64_t> RoundsKey(const TableState& table) {
  return {table.entry.id, table.epoch};
}

bool HasPooled(const WriteBatch& batch) {
  return std::ranges::any_of(batch.plans(), &BatchPlan::pooled);
}

// For a step whose partitions are each too large for a piece. They may still fit in a request.
absl::Status CheckEachPartitionFits(Plans plans, Partitioner partitioner) {
  for (const BatchPlan* plan : plans) {
    const Load load = plan->LoadOf(std::ranges::max(plan->CountByPartition(partitioner)));
    if (load.ids <= kMaxRequestIds &&
        load.named_bytes + load.ids * sizeof(int64_t) <= kMaxRequestBytes - kMaxRequestHeaderBytes)
      continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the step has ", Plural(static_cast<int64_t>(load.ids), "row"),
        " in one partition, which is more than a "
        "group's request holds; use smaller batches, or a cluster with a higher --partitions"));
  }
  return absl::OkStatus();
}

}  // namespace

v1::GroupRequest GroupState::Header() const {
  v1::GroupRequest header;
  header.set_generation(generation_);
  header.set_group(name_);
  header.set_rank(options_.rank);
  header.set_world_size(options_.world_size);
  header.set_mean(options_.reduce == Reduce::kMean);
  header.set_token(join_id_);
  return header;
}

absl::Status GroupState::Join(Router& router, std::span<TableState* const> tables) {
  if (std::exchange(generation_, router.generation()) != router.generation()) {
    join_id_ = RandomId();
    rounds_.clear();
  }
  const auto is_known = [&](const TableState* table) {
    mutex_.AssumeHeld();
    return rounds_.contains(RoundsKey(*table));
  };
  if (std::all_of(tables.begin(), tables.end(), is_known)) return absl::OkStatus();

  v1::GroupRequest request = Header();
  for (const TableState* table : tables) {
    v1::Part& part = *request.add_parts();
    part.set_table_id(table->entry.id);
    part.set_epoch(table->epoch);
  }
  for (Delivery delivery(router); !delivery.done();) {
    const Routes routes = delivery.routes();
    std::vector<wire::Call> calls = CallForEachRoute(routes, request);
    EMBANK_RETURN_IF_ERROR(delivery.Call(wire::kJoinGroup, calls));
    for (const wire::Call& call : calls) {
      if (!call.reply.ok()) continue;
      v1::JoinGroupReply reply;
      EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
      if (reply.rounds_size() != request.parts_size() || reply.steps_size() != request.parts_size())
        return absl::InternalError("shard " + call.endpoint->address() + " left out a table");
      for (int i = 0; i < request.parts_size(); ++i) {
        uint64_t& round = rounds_[RoundsKey(*tables[i])];
        round = std::max(round, reply.rounds(i));
        RaiseTo(tables[i]->step, reply.steps(i));
      }
    }
  }
  return absl::OkStatus();
}

// A large step goes in runs of partitions, one after another, because a rank sends each partition's
// rows for a table in one request. All ranks go through the partitions upwards, and send all their
// tables at once, so no two can each be waiting for the other.
absl::Status GroupState::SendRuns(Router& router, WriteBatch& batch, uint32_t runs, Step& step) {
  const std::shared_ptr<const Cluster> cluster = router.cluster();
  const uint32_t width = cluster->layout.PartitionCount() / runs;
  batch.SortIntoRuns(cluster->layout.partitioner(), runs);
  Wave wave = WaveOfRun(batch.plans(), 0, cluster->endpoints.size());
  if (runs > 1 || wave.size() > 1) EMBANK_RETURN_IF_ERROR(batch.CheckSums());

  EMBANK_RETURN_IF_ERROR(AboutTables(step.writes, Join(router, batch.tables())));
  std::vector<uint64_t> rounds;
  for (const TableState* table : batch.tables()) rounds.push_back(rounds_[RoundsKey(*table)] + 1);
  for (const TableState* table : batch.tables().subspan(step.numbers.size()))
    step.numbers.push_back(table->step + 1);
  v1::GroupRequest common = Header();
  common.set_begun(step.begun);

  for (uint32_t run = 0; run < runs; ++run) {
    if (run > 0) wave = WaveOfRun(batch.plans(), run, cluster->endpoints.size());
    for (Delivery delivery(router, run * width, (run + 1) * width); !delivery.done();) {
      const auto finish = [&](WriteBatch::Draft& draft, const Routes& routes) {
        v1::GroupRequest header = common;
        for (const ShardRequest::Part& part : draft.request.parts)
          header.add_rounds(rounds[part.plan]);
        const std::vector<uint32_t> partitions =
            routes.placement().PartitionsOf(draft.request.route);
        header.mutable_partitions()->Assign(partitions.begin(), partitions.end());
        header.set_wait_ms(std::min<int64_t>(
            absl::ToInt64Milliseconds(delivery.attempts().time_left()), UINT32_MAX));
        return batch.Finish(draft, std::move(header), step.numbers);
      };
      // The other calls may be waiting for a rank that waits for the one that was refused.
      wire::CallOptions options{
          .timeout = kTimeToHear,
          .ends_all = [](const wire::Call& call) { return !call.reply.ok(); },
          .grace = absl::Milliseconds(1 << std::min(delivery.attempts().count(), 7))};
      EMBANK_RETURN_IF_ERROR(batch.Send(
          wave, delivery, {wire::kUpdateTogether, EmptyParts::kAll, finish, std::move(options)}));
    }
  }
  for (const TableState* table : batch.tables()) ++rounds_[RoundsKey(*table)];
  return absl::OkStatus();
}

absl::Status GroupState::Attempt(Router& router, Step& step, bool may_pool) {
  const std::shared_ptr<const Cluster> cluster = router.cluster();
  const Partitioner partitioner = cluster->layout.partitioner();
  WriteBatch batch(Merge::kSum, step.value_type);
  absl::Status status = CatchExhaustion("the client", [&] {
    mutex_.AssumeHeld();
    EMBANK_RETURN_IF_ERROR(batch.Prepare(step.writes, cluster->layout, may_pool));
    const std::optional<uint32_t> runs = FewestRuns(batch.plans(), partitioner);
    if (!runs)
      EMBANK_RETURN_IF_ERROR(
          AboutTables(step.writes, CheckEachPartitionFits(batch.plans(), partitioner)));
    return SendRuns(router, batch, runs.value_or(partitioner.partitions()), step);
  });
  step.has_sent = step.has_sent || batch.has_sent();
  step.has_sent_bags = batch.has_sent() && HasPooled(batch);
  return status;
}

absl::Status GroupState::Update(Router& router, std::span<const WriteArguments> writes,
                                const DataOptions& options, uint32_t now) {
  if (writes.empty()) return absl::OkStatus();
  MutexLock lock(mutex_);
  Step step{writes, options.value_type, now};
  absl::Status status =
      Attempt(router, step, options.pool_on_shards && Clock::now() >= no_bags_until_);
  // An older shard refuses bags. The same round then goes again, which the others take for a
  // repeat.
  if (step.has_sent_bags && absl::IsInvalidArgument(status) &&
      absl::IsUnimplemented(
          CatchExhaustion("", [&] { return RequireFeatures(router, {kGroupBags}); }))) {
    no_bags_until_ = After(kUntilAnOldShardIsAskedAgain);
    status = Attempt(router, step, false);
  }
  if (status.ok()) return status;
  generation_ = 0;
  return step.has_sent ? MarkMaybeApplied(status, "the step may have been applied on some shards")
                       : status;
}

}  // namespace embank::internal
