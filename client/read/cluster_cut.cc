#include "client/read/cluster_cut.h"

#include <algorithm>
#include <utility>

#include <embank/interrupt.h>

#include "client/routing/attempts.h"
#include "client/routing/routes.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/wire/methods.h"
#include "embank/v1/shard.pb.h"

namespace embank::internal {
namespace {

constexpr absl::Duration kBetweenRenewals = absl::Seconds(3);
constexpr absl::Duration kForAWord = absl::Seconds(1);

std::vector<wire::Call> CallEachOwner(const Cluster& cluster, const v1::KeepCutRequest& request) {
  const wire::Message message = wire::Encode(request);
  std::vector<wire::Call> calls;
  for (uint32_t member = 0; member < cluster.endpoints.size(); ++member) {
    if (cluster.layout.HasPartitions(member))
      calls.push_back({cluster.endpoints[member].get(), message});
  }
  return calls;
}

absl::StatusOr<std::vector<ClusterCut::Table>> AddUpCutReplies(std::span<const wire::Call> calls,
                                                               int count) {
  std::vector<ClusterCut::Table> tables(count);
  for (const wire::Call& call : calls) {
    v1::CutReply reply;
    EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
    if (reply.tables_size() != count)
      return absl::InternalError("shard " + call.endpoint->address() + " left out a table");
    for (int i = 0; i < count; ++i) {
      ClusterCut::Table& table = tables[i];
      table.step = std::max(table.step, reply.tables(i).step());
      table.stored_rows += reply.tables(i).stored_rows();
      auto so_far = std::exchange(table.changed_since, {});
      for (const v1::CutReply::Since& since : reply.tables(i).since()) {
        if (&call == calls.data() || so_far.contains(since.cut()))
          table.changed_since[since.cut()] = so_far[since.cut()] + since.rows();
      }
    }
  }
  return tables;
}

}  // namespace

ClusterCut::ClusterCut(std::shared_ptr<const Cluster> cluster)
    : cluster_(std::move(cluster)), id_(RandomId()) {}

// No partition leaves a shard that has a cut. So if all take it under one layout, they have each
// partition once. If one refuses, the cut is given up for a new one.
absl::StatusOr<std::unique_ptr<ClusterCut>> ClusterCut::Take(Router& router,
                                                             std::span<const TableEntry> tables,
                                                             Options options) {
  v1::CutRequest request;
  request.set_generation(router.generation());
  request.set_follower(options.follower);
  request.set_live(options.live);
  for (const TableEntry& table : tables) {
    v1::Part& part = *request.add_parts();
    part.set_table_id(table.id);
    part.set_epoch(table.epoch);
  }
  for (Attempts attempts(router);;) {
    const Routes routes(attempts.cluster());
    std::unique_ptr<ClusterCut> cut(new ClusterCut(attempts.cluster()));
    request.set_cut(cut->id_);
    std::vector<wire::Call> calls = CallForEachRoute(routes, request);
    EMBANK_RETURN_IF_ERROR(attempts.Call(wire::kCut, calls));
    if (!wire::WorstError(calls).ok()) continue;
    EMBANK_ASSIGN_OR_RETURN(cut->tables_, AddUpCutReplies(calls, request.parts_size()));
    cut->renewer_.emplace(kBetweenRenewals, [taken = cut.get()] { taken->Tell(Word::kRenew); });
    return cut;
  }
}

void ClusterCut::End() {
  renewer_.reset();
  if (!std::exchange(ended_, true)) Tell(Word::kEnd);
}

void ClusterCut::Commit() const { Tell(Word::kCommit); }

void ClusterCut::Tell(Word word) const {
  const InterruptScope even_if_interrupted([] { return false; });
  CatchExhaustion("", [&] {
    v1::KeepCutRequest request;
    request.set_generation(cluster_->layout.generation);
    request.set_cut(id_);
    request.set_end(word == Word::kEnd);
    request.set_commit(word == Word::kCommit);
    std::vector<wire::Call> calls = CallEachOwner(*cluster_, request);
    wire::CallAll(wire::kKeepCut, calls,
                  {.timeout = kForAWord, .repeat = wire::Repeat::kOnceIfBroken});
    return absl::OkStatus();
  }).IgnoreError();
}

absl::StatusOr<Writers> ReleaseRows(Router& router, uint64_t cut, uint64_t table_id,
                                    std::span<const ReadPositions> read) {
  v1::KeepCutRequest request;
  request.set_generation(router.generation());
  request.set_cut(cut);
  for (const ReadPositions& positions : read) {
    v1::KeepCutRequest::Release& release = *request.add_releases();
    release.set_table_id(table_id);
    release.mutable_partitions()->Add(positions.partitions.begin(), positions.partitions.end());
    release.set_first(positions.first);
    release.set_last(positions.last);
  }
  Attempts attempts(router);
  std::shared_ptr<const Cluster> cluster;
  std::vector<wire::Call> calls;
  do {
    cluster = attempts.cluster();
    calls = CallEachOwner(*cluster, request);
    EMBANK_RETURN_IF_ERROR(attempts.Call(wire::kKeepCut, calls));
  } while (!wire::WorstError(calls).ok());
  Writers writers = Writers::kNone;
  for (const wire::Call& call : calls) {
    v1::KeepCutReply reply;
    EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
    if (reply.has_writers()) writers = std::max(writers, Writers::kBusy);
    if (reply.holds_writes()) writers = Writers::kWaiting;
  }
  return writers;
}

}  // namespace embank::internal
