#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "common/batch_checks.h"
#include "common/buffer.h"
#include "common/merged_rows.h"
#include "common/parallel.h"
#include "common/spec.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "common/wire/convert.h"
#include "common/wire/values.h"
#include "server/rpc/apply.h"
#include "server/rpc/handlers.h"
#include "server/rpc/request_parts.h"

namespace embank {
namespace {

constexpr int64_t kHighestStep = int64_t{1} << 62;  // Leaves clients room to count on.

// A part of a write that has passed every check: distinct IDs, with a finite row for each.
struct CheckedWrite {
  StoredTable::Selection selection;
  wire::ValueRows values;
  Buffer merged;  // Holds the rows that are sums or products.
  StoredTable::PreparedWrite prepared;
};

absl::Status CheckSettings(const v1::Part& proto, Merge merge) {
  if (merge == Merge::kKeepLast && proto.bag_count() > 0)
    return absl::InvalidArgumentError("bags cannot be assigned");
  const int lowest = merge == Merge::kSum ? 1 : 0;
  if (proto.step() < lowest || proto.step() > kHighestStep) {
    return absl::InvalidArgumentError(
        absl::StrCat("step must be from ", lowest, " to 2^62, not ", proto.step()));
  }
  return ValidateLearningRate(proto.lr());
}

// Gives `write` a row for each distinct ID, in place of one for each ID or bag.
absl::Status MergeRows(const RequestPart& part, const Deduped& deduped, Merge merge,
                       CheckedWrite& write) {
  std::vector<const std::byte*>& rows = write.values.rows;
  if (part.has_bags) {
    std::vector<const std::byte*> bag_rows(part.ids.size());
    for (size_t i = 0; i < bag_rows.size(); ++i) bag_rows[i] = rows[part.bags[i]];
    rows = std::move(bag_rows);
  }
  if (part.weights.empty() && deduped.ids.size() == part.ids.size()) return absl::OkStatus();

  const Repeats repeats = GroupRepeats(deduped);
  const MergedRows merged(deduped, repeats, rows, part.weights, part.dim(), merge);
  rows.resize(deduped.ids.size());
  std::vector<uint32_t> computed;
  for (uint32_t i = 0; i < rows.size(); ++i) {
    rows[i] = merged.Unchanged(i);
    if (rows[i] == nullptr) computed.push_back(i);
  }
  write.merged = AllocateBuffer(computed.size() * part.row_bytes());
  for (size_t i = 0; i < computed.size(); ++i) {
    rows[computed[i]] = write.merged.get() + i * part.row_bytes();
  }
  const size_t block = BlockRows(part.row_bytes());
  return ParallelTry(
      (computed.size() + block - 1) / block, computed.size() * part.row_bytes(), [&](size_t i) {
        const std::span<const uint32_t> rest = std::span(computed).subspan(i * block);
        return merged.Write(rest.first(std::min(block, rest.size())),
                            write.merged.get() + i * block * part.row_bytes());
      });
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
  EMBANK_ASSIGN_OR_RETURN(const DType dtype, wire::FromProto(request.values_dtype()));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<RequestPart> parts,
                          ReadParts(services.shard, request.generation(), request.parts(), arrays));
  EMBANK_RETURN_IF_ERROR(
      CheckArraySize("values", arrays.values, wire::WireBytes(ValueBytes(parts), dtype)));
  EMBANK_ASSIGN_OR_RETURN(const WriteId id, CheckWriteId({request.writer(), request.sequence()}));

  std::vector<CheckedWrite> writes(parts.size());
  absl::flat_hash_set<const StoredTable*> tables;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!tables.insert(parts[i].table.get()).second) {
      return AboutTable(parts[i].table->spec().name,
                        absl::InvalidArgumentError("a write may have only one part for a table"));
    }
    writes[i].values = wire::ReadValues(arrays.values, parts[i].value_rows, parts[i].dim(), dtype);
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
