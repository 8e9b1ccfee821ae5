#include "client/write/group_state.h"

#include <algorithm>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "client/routing/delivery.h"
#include "client/routing/maybe_applied.h"
#include "client/write/write_batch.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/threads/atomic_max.h"
#include "common/wire/methods.h"

namespace embank::internal {
namespace {

// The shards' deadline comes this much before the client's, because only they know who is missing.
constexpr absl::Duration kTimeToHear = absl::Seconds(1);

// Cuts a large step into runs of partitions that are sent one after another, and returns where each
// run ends. A rank sends each partition's rows in one request, so a cut cannot fall within one. All
// ranks go through the partitions upwards, so no two can each be waiting for the other.
absl::StatusOr<std::vector<uint32_t>> CutByPartition(const WriteBatch& batch,
                                                     const Partitioner& partitioner) {
  if (CutIntoPieces(batch.plans()).size() == 1) return std::vector{partitioner.partitions()};
  struct Load {
    size_t ids = 0;
    size_t bytes = 0;
  };
  std::vector<Load> loads(partitioner.partitions());
  for (const BatchPlan* plan : batch.plans()) {
    for (const int64_t id : plan->deduped().ids) {
      Load& load = loads[partitioner.Partition(id)];
      load = {load.ids + 1, load.bytes + plan->row_bytes() + sizeof(id)};
    }
  }
  std::vector<uint32_t> ends;
  Load run;
  for (uint32_t partition = 0; partition < loads.size(); ++partition) {
    const Load& load = loads[partition];
    if (load.ids > kMaxRequestIds || load.bytes > kMaxRequestBytes - kMaxRequestHeaderBytes) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the step has ", Plural(static_cast<int64_t>(load.ids), "row"),
          " in one partition, which is more than a "
          "group's request holds; use smaller batches, or a cluster with a higher --partitions"));
    }
    run = {run.ids + load.ids, run.bytes + load.bytes};
    if (partition == 0 || (run.ids <= kPieceIds && run.bytes <= kPieceBytes)) continue;
    ends.push_back(partition);
    run = load;
  }
  ends.push_back(partitioner.partitions());
  return ends;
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
    return rounds_.contains(table->entry.id);
  };
  if (std::all_of(tables.begin(), tables.end(), is_known)) return absl::OkStatus();

  v1::GroupRequest request = Header();
  for (const TableState* table : tables) request.add_parts()->set_table_id(table->entry.id);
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
        uint64_t& round = rounds_[tables[i]->entry.id];
        round = std::max(round, reply.rounds(i));
        RaiseTo(tables[i]->step, reply.steps(i));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status GroupState::Send(const WriteBatch& batch, std::span<const int64_t> steps,
                              Delivery& delivery) {
  // A part's rows may wait on the shard for longer than its call lasts, and a shared buffer does
  // not.
  const Routes routes = delivery.routes().OverGeneralTransport();
  Piece whole;
  for (const BatchPlan* plan : batch.plans()) whole.push_back({whole.size(), 0, plan->units()});
  EMBANK_ASSIGN_OR_RETURN(std::vector<WriteBatch::Draft> drafts,
                          batch.Fill(whole, routes, EmptyParts::kAll));

  v1::GroupRequest header = Header();
  for (const TableState* table : batch.tables()) header.add_rounds(rounds_[table->entry.id] + 1);
  header.set_wait_ms(
      std::min<int64_t>(absl::ToInt64Milliseconds(delivery.attempts().time_left()), UINT32_MAX));
  std::vector<wire::Call> calls;
  for (WriteBatch::Draft& draft : drafts) {
    const std::vector<uint32_t> partitions = routes.placement().PartitionsOf(draft.request.route);
    header.mutable_partitions()->Assign(partitions.begin(), partitions.end());
    calls.push_back(batch.Finish(draft, header, steps));
  }
  // The other calls may be waiting for a rank that waits for the one that was refused.
  const absl::Status status =
      delivery.Call(wire::kUpdateTogether, calls,
                    {.timeout = kTimeToHear,
                     .ends_all = [](const wire::Call& call) { return !call.reply.ok(); },
                     .grace = absl::Milliseconds(1 << std::min(delivery.attempts().count(), 7))});
  for (const wire::Call& call : calls) has_sent_ = has_sent_ || call.attempts > 0;
  batch.NoteSteps(drafts, calls);
  return AboutTables(batch.arguments(), status);
}

absl::Status GroupState::Update(Router& router, std::span<const WriteArguments> writes,
                                wire::ValueType value_type) {
  if (writes.empty()) return absl::OkStatus();
  MutexLock lock(mutex_);
  has_sent_ = false;
  absl::Status status = CatchExhaustion("the client", [&] {
    mutex_.AssumeHeld();
    const std::shared_ptr<const Cluster> cluster = router.cluster();
    WriteBatch batch(Merge::kSum, value_type);
    EMBANK_RETURN_IF_ERROR(batch.Prepare(writes, cluster->layout, false));
    const absl::StatusOr<std::vector<uint32_t>> ends =
        CutByPartition(batch, cluster->layout.partitioner());
    EMBANK_RETURN_IF_ERROR(AboutTables(writes, ends.status()));
    if (ends->size() > 1) {  // All sums are checked before any is sent.
      const Routes routes = Routes(cluster).OverGeneralTransport();
      for (const Piece& piece : CutIntoPieces(batch.plans()))
        EMBANK_RETURN_IF_ERROR(batch.Fill(piece, routes, EmptyParts::kNone).status());
    }
    EMBANK_RETURN_IF_ERROR(AboutTables(writes, Join(router, batch.tables())));

    std::vector<int64_t> steps;
    for (const TableState* table : batch.tables()) steps.push_back(table->step + 1);
    uint32_t begin = 0;
    for (const uint32_t end : *ends) {
      for (Delivery delivery(router, std::exchange(begin, end), end); !delivery.done();)
        EMBANK_RETURN_IF_ERROR(Send(batch, steps, delivery));
    }
    for (const TableState* table : batch.tables()) ++rounds_[table->entry.id];
    return absl::OkStatus();
  });
  if (status.ok()) return status;
  generation_ = 0;
  return has_sent_ ? MarkMaybeApplied(status, "the step may have been applied on some shards")
                   : status;
}

}  // namespace embank::internal
