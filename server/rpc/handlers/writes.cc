#include <algorithm>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/buffer.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/rows/merged_rows.h"
#include "common/wire/convert.h"
#include "common/wire/values.h"
#include "server/rpc/handlers/apply.h"
#include "server/rpc/handlers/handlers.h"
#include "server/rpc/handlers/request_parts.h"

namespace embank {
namespace {

// A part of a write that has passed every check: distinct IDs, with a finite row for each.
struct CheckedWrite {
  StoredTable::Selection selection;
  wire::ValueRows values;
  Buffer merged;  // Holds the rows that are sums or products.
  StoredTable::PreparedWrite prepared;
};

// Gives `write` a row for each distinct ID, in place of one for each ID or bag.
absl::Status MergeRows(const RequestPart& part, const Deduped& deduped, Merge merge,
                       CheckedWrite& write) {
  std::vector<const std::byte*>& rows = write.values.rows;
  if (part.has_bags) {
    std::vector<const std::byte*> bag_rows(part.ids.size());
    for (size_t i = 0; i < bag_rows.size(); ++i) bag_rows[i] = rows[part.bags[i]];
    rows = std::move(bag_rows);
  }
  return MergeInPlace(deduped, part.weights, part.dim(), merge, rows, write.merged);
}

absl::Status CheckWrite(const v1::Part& proto, const RequestPart& part, Merge merge,
                        CheckedWrite& write) {
  EMBANK_RETURN_IF_ERROR(CheckSettings(proto, merge));
  EMBANK_RETURN_IF_ERROR(CheckFinite(write.values.rows, part.dim(),
                                     merge == Merge::kSum ? "gradient" : "value",
                                     part.has_bags ? std::span<const int64_t>() : part.ids));
  const Deduped deduped = Dedup(part.ids);
  absl::StatusOr<StoredTable::Selection> selection = part.table->Select(deduped.ids);
  if (!selection.ok()) return part.table->Select(part.ids).status();  // With the true position.
  write.selection = *std::move(selection);
  return MergeRows(part, deduped, merge, write);
}

Reply HandleWrite(const Services& services, const wire::Message& message, Merge merge) {
  v1::WriteRequest request;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, request));
  EMBANK_ASSIGN_OR_RETURN(const wire::ValueType value_type,
                          wire::ValueTypeFromProto(request.values_dtype()));
  EMBANK_ASSIGN_OR_RETURN(const Shard::Visit visit,
                          services.shard.Enter(request.generation(), Shard::Purpose::kWrite));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<RequestPart> parts,
                          ReadParts(visit, request.parts(), arrays));
  EMBANK_RETURN_IF_ERROR(
      CheckArraySize("values", arrays.values, wire::WireBytes(ValueBytes(parts), value_type)));
  EMBANK_ASSIGN_OR_RETURN(const WriteId id, CheckWriteId({request.writer(), request.sequence()}));

  EMBANK_RETURN_IF_ERROR(CheckTablesDiffer(parts));
  if (!parts.empty())
    EMBANK_RETURN_IF_ERROR(ReadPartitions(*parts[0].table, request.partitions()).status());

  std::vector<CheckedWrite> writes(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    writes[i].values =
        wire::ReadValues(arrays.values, parts[i].value_rows, parts[i].dim(), value_type);
  }
  EMBANK_RETURN_IF_ERROR(ForEachPart(
      parts, [&](int i) { return CheckWrite(request.parts(i), parts[i], merge, writes[i]); }));

  absl::Status prepared = ForEachPart(parts, [&](int i) {
    StoredTable& table = *parts[i].table;
    const int64_t step = request.parts(i).step();
    return merge == Merge::kSum
               ? table.PrepareUpdate(std::move(writes[i].selection), step, id, writes[i].prepared)
               : table.PrepareAssign(std::move(writes[i].selection), step, id, writes[i].prepared);
  });
  if (!prepared.ok()) {
    EMBANK_RETURN_IF_ERROR(services.shard.CheckDevice());  // A broken GPU also refuses memory.
    return prepared;
  }

  return Apply(services, [&] {
    ForEachPart(parts, [&](int i) {
      const v1::Part& proto = request.parts(i);
      StoredTable& table = *parts[i].table;
      if (merge == Merge::kSum) {
        const double lr = proto.has_lr() ? proto.lr() : LearningRate(table.spec().optimizer);
        table.Update(writes[i].prepared, writes[i].values.rows, lr);
      } else {
        table.Assign(writes[i].prepared, writes[i].values.rows);
      }
      return absl::OkStatus();
    }).IgnoreError();
    v1::WriteReply reply;
    for (const RequestPart& part : parts) reply.add_steps(part.table->step());
    return wire::MessageWriter(services.reply_memory).Finish(reply);
  });
}

}  // namespace

Reply HandleUpdate(const Services& services, const wire::Message& message) {
  return HandleWrite(services, message, Merge::kSum);
}

Reply HandleAssign(const Services& services, const wire::Message& message) {
  return HandleWrite(services, message, Merge::kKeepLast);
}

}  // namespace embank
