// The calls that take and keep cuts. Their rows are read by the calls for records and scans.
#include <algorithm>
#include <memory>
#include <vector>

#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "server/rpc/handlers/data_handlers.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

void DescribeCut(const TableCut& cut, int64_t first_step, v1::CutReply::Table& out) {
  out.set_step(std::max(cut.step, first_step));
  out.set_stored_rows(cut.stored_rows);
  int64_t written = 0;
  for (auto one = cut.intervals.rbegin(); one != cut.intervals.rend(); ++one) {
    written += one->log->bits_set();
    v1::CutReply::Since& since = *out.add_since();
    since.set_cut(one->since);
    since.set_rows(std::min(written, cut.stored_rows));
  }
}

absl::Status TakeCut(Cuts& cuts, const Holdings& holdings, const v1::CutRequest& request,
                     v1::CutReply& reply) {
  std::vector<std::shared_ptr<StoredTable>> tables;
  for (const v1::Part& part : request.parts()) {
    EMBANK_ASSIGN_OR_RETURN(tables.emplace_back(), FindTable(holdings, part));
    EMBANK_RETURN_IF_ERROR(ReadPartitions(*tables.back(), request.partitions()).status());
    if (holdings.IsStaged(part.table_id()))
      return absl::InvalidArgumentError("a staged table has no cuts");
  }
  EMBANK_RETURN_IF_ERROR(cuts.Take(request.cut(), tables, request.follower(), request.live()));
  for (int i = 0; i < request.parts_size(); ++i) {
    EMBANK_ASSIGN_OR_RETURN(const auto cut, cuts.Find(request.cut(), *tables[i]));
    DescribeCut(*cut, holdings.FenceOf(request.parts(i).table_id()).first_step,
                *reply.add_tables());
  }
  return absl::OkStatus();
}

absl::Status ReleaseRows(Cuts& cuts, const Holdings& holdings, uint64_t cut_id,
                         const v1::KeepCutRequest::Release& release) {
  const std::shared_ptr<StoredTable> table = holdings.Find(release.table_id());
  if (!table) return NoSuchTable();
  EMBANK_ASSIGN_OR_RETURN(const auto cut, cuts.Find(cut_id, *table));
  const auto release_one = [&](uint32_t partition) {
    if (partition < table->partitioner().partitions() && table->Serves(partition))
      cut->snapshot.Release(partition, {release.first(), release.last()});
  };
  for (const uint32_t partition : release.partitions()) release_one(partition);
  for (uint32_t partition = 0;
       release.partitions().empty() && partition < table->partitioner().partitions(); ++partition)
    release_one(partition);
  return absl::OkStatus();
}

}  // namespace

Reply HandleCut(const Services& services, const wire::Message& message) {
  v1::CutRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  EMBANK_RETURN_IF_ERROR(CheckLimit("parts", request.parts_size(), kMaxRequestParts));
  if (request.cut() == 0) return absl::InvalidArgumentError("a cut needs an ID other than 0");
  v1::CutReply reply;
  EMBANK_RETURN_IF_ERROR(
      services.shard.WithGateClosed(request.generation(), [&](const Holdings& holdings) {
        return TakeCut(services.shard.cuts(), holdings, request, reply);
      }));
  return wire::MessageWriter(services.reply_memory).Finish(reply);
}

Reply HandleKeepCut(const Services& services, const wire::Message& message) {
  v1::KeepCutRequest request;
  EMBANK_RETURN_IF_ERROR(wire::Decode(message, request).status());
  EMBANK_RETURN_IF_ERROR(CheckLimit("releases", request.releases_size(), kMaxRequestParts));
  Cuts& cuts = services.shard.cuts();
  v1::KeepCutReply reply;
  if (request.commit()) cuts.Commit(request.cut());
  if (request.end()) cuts.End(request.cut());
  if (request.commit() || request.end()) return wire::Encode(reply);

  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit, services.shard.Enter(request.generation()));
  for (const v1::KeepCutRequest::Release& release : request.releases())
    EMBANK_RETURN_IF_ERROR(ReleaseRows(cuts, *visit.holdings, request.cut(), release));
  EMBANK_ASSIGN_OR_RETURN(const Cuts::Activity activity,
                          cuts.Renew(request.cut(), !request.releases().empty()));
  reply.set_has_writers(activity.has_writers);
  reply.set_holds_writes(activity.holds_writes);
  return wire::Encode(reply);
}

}  // namespace embank
