#include <cstring>
#include <numeric>
#include <utility>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "common/batch_checks.h"
#include "common/buffer.h"
#include "common/merged_rows.h"
#include "common/spec.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "server/rpc/handlers.h"
#include "server/rpc/request_parts.h"

namespace embank {
namespace {

constexpr int64_t kHighestStep = int64_t{1} << 62;  // Leaves clients room to count on.

// A part of a write that has passed every check: distinct IDs, with a finite row for each.
struct CheckedWrite {
  StoredTable::Selection selection;
  std::vector<const std::byte*> rows;
  Buffer merged;  // Holds the rows, unless they are still in the request.
};

absl::Status CheckSettings(const v1::Part& proto, Merge merge) {
  if (merge == Merge::kKeepLast) {
    return proto.bag_count() == 0 ? absl::OkStatus()
                                  : absl::InvalidArgumentError("bags cannot be assigned");
  }
  if (proto.step() < 1 || proto.step() > kHighestStep) {
    return absl::InvalidArgumentError(
        absl::StrCat("step must be from 1 to 2^62, not ", proto.step()));
  }
  return ValidateLearningRate(proto.lr());
}

absl::StatusOr<CheckedWrite> CheckWrite(const v1::Part& proto, const RequestPart& part,
                                        wire::ArrayReader& values, Merge merge) {
  EMBANK_RETURN_IF_ERROR(CheckSettings(proto, merge));
  CheckedWrite write;
  write.rows = values.Rows(part.value_rows, part.row_bytes());
  EMBANK_RETURN_IF_ERROR(CheckFinite(write.rows, part.dim(),
                                     merge == Merge::kSum ? "gradient" : "value",
                                     part.has_bags ? std::span<const int64_t>() : part.ids));
  const Deduped deduped = Dedup(part.ids);
  absl::StatusOr<StoredTable::Selection> selection = part.table->Select(deduped.ids);
  if (!selection.ok()) return part.table->Select(part.ids).status();  // With the true position.
  write.selection = *std::move(selection);
  if (!part.has_bags && deduped.ids.size() == part.ids.size()) return write;

  if (part.has_bags) {
    std::vector<const std::byte*> bag_rows(part.ids.size());
    for (size_t i = 0; i < bag_rows.size(); ++i) bag_rows[i] = write.rows[part.bags[i]];
    write.rows = std::move(bag_rows);
  }
  std::vector<uint32_t> all(deduped.ids.size());
  std::iota(all.begin(), all.end(), 0);
  write.merged = AllocateBuffer(all.size() * part.row_bytes());
  EMBANK_RETURN_IF_ERROR(MergedRows(deduped, write.rows, part.weights, part.dim(), merge)
                             .Write(all, write.merged.get()));
  write.rows.resize(all.size());
  for (uint32_t i : all) write.rows[i] = write.merged.get() + i * part.row_bytes();
  return write;
}

Reply HandleWrite(const Shard& shard, const wire::Message& message, Merge merge) {
  v1::WriteRequest request;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, request));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<RequestPart> parts,
                          ReadParts(shard, request.generation(), request.parts(), arrays));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("values", arrays.values, ValueBytes(parts)));
  const WriteId id{request.writer(), request.sequence()};
  if (id.writer == 0 || id.sequence == 0) {
    return absl::InvalidArgumentError("a write needs a writer and a sequence, neither of them 0");
  }

  std::vector<CheckedWrite> writes;
  absl::flat_hash_set<uint64_t> tables;
  for (int i = 0; i < request.parts_size(); ++i) {
    absl::StatusOr<CheckedWrite> write =
        tables.insert(request.parts(i).table_id()).second
            ? CheckWrite(request.parts(i), parts[i], arrays.values, merge)
            : absl::InvalidArgumentError("a write may have only one part for a table");
    EMBANK_RETURN_IF_ERROR(AboutTable(parts[i].table->spec().name, write.status()));
    writes.push_back(*std::move(write));
  }

  v1::WriteReply reply;
  for (int i = 0; i < request.parts_size(); ++i) {
    const v1::Part& proto = request.parts(i);
    StoredTable& table = *parts[i].table;
    if (merge == Merge::kSum) {
      const double lr = proto.has_lr() ? proto.lr() : LearningRate(table.spec().optimizer);
      table.Update(writes[i].selection, writes[i].rows, proto.step(), lr, id);
    } else {
      table.Assign(writes[i].selection, writes[i].rows, id);
    }
    reply.add_steps(table.step());
  }
  return wire::Encode(reply);
}

}  // namespace

Reply HandleLookup(Services services, const wire::Message& message) {
  v1::LookupRequest request;
  EMBANK_ASSIGN_OR_RETURN(wire::Arrays arrays, wire::Decode(message, request));
  EMBANK_ASSIGN_OR_RETURN(const std::vector<RequestPart> parts,
                          ReadParts(services.shard, request.generation(), request.parts(), arrays));
  v1::LookupReply reply;
  wire::MessageWriter writer;
  wire::ArrayWriter values = writer.AddArray(wire::Field::kValues, ValueBytes(parts));
  for (const RequestPart& part : parts) {
    const absl::StatusOr<StoredTable::Selection> selection = part.table->Select(part.ids);
    EMBANK_RETURN_IF_ERROR(AboutTable(part.table->spec().name, selection.status()));
    const size_t bytes = part.value_rows * part.row_bytes();
    std::byte* const out = values.Reserve(bytes);
    if (part.has_bags) {
      memset(out, 0, bytes);
      part.table->Pool(*selection, part.bags, part.weights, out);
    } else {
      part.table->Lookup(*selection, out);
    }
    reply.add_steps(part.table->step());
  }
  return std::move(writer).Finish(reply);
}

Reply HandleUpdate(Services services, const wire::Message& message) {
  return HandleWrite(services.shard, message, Merge::kSum);
}

Reply HandleAssign(Services services, const wire::Message& message) {
  return HandleWrite(services.shard, message, Merge::kKeepLast);
}

}  // namespace embank
