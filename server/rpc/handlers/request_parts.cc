#include "server/rpc/handlers/request_parts.h"

#include <algorithm>
#include <functional>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"
#include "common/rows/batch_checks.h"
#include "common/threads/parallel.h"

namespace embank {
namespace {

absl::Status ReadArrays(const v1::Part& proto, wire::Arrays& arrays, RequestPart& part) {
  part.ids = arrays.ids.Read<int64_t>(proto.id_count());
  if (!part.has_bags) return absl::OkStatus();
  const std::vector<int64_t> offsets = arrays.offsets.Read<int64_t>(proto.bag_count());
  EMBANK_RETURN_IF_ERROR(CheckOffsets(offsets, part.ids.size()));
  part.bags = BagOfEachPosition(offsets, part.ids.size());
  if (proto.weighted()) part.weights = arrays.weights.Read<float>(proto.id_count());
  return CheckWeights(part.weights);
}

}  // namespace

absl::Status CheckLimit(const char* what, int64_t amount, int64_t limit) {
  if (amount <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the request names ", amount, " ", what, ", over the limit of ", limit));
}

absl::Status CheckWriteId(WriteId id, const StoredTable& table) {
  if (id.writer != 0 && id.sequence != 0) return table.marks().CheckRemembers(id);
  return absl::InvalidArgumentError("a write needs a writer and a sequence, neither of them 0");
}

absl::StatusOr<Gradients> TakeGradients(RequestPart& part, std::vector<const std::byte*> rows) {
  EMBANK_ASSIGN_OR_RETURN(const float largest,
                          LargestFinite(rows, part.dim(), "gradient",
                                        part.has_bags ? std::span<const int64_t>() : part.ids));
  return Gradients{std::move(part.ids), std::move(rows), std::move(part.bags),
                   std::move(part.weights), largest};
}

absl::Status CheckSettings(const v1::Part& part, const StoredTable& table, Merge merge) {
  constexpr int64_t kHighestStep = int64_t{1} << 62;  // So that a client cannot overflow it.
  if (merge == Merge::kKeepLast && part.bag_count() > 0)
    return absl::InvalidArgumentError("bags cannot be assigned");
  if (merge == Merge::kSum) EMBANK_RETURN_IF_ERROR(CheckTrains(table.spec()));
  const int lowest = merge == Merge::kSum ? 1 : 0;
  if (part.step() < lowest || part.step() > kHighestStep) {
    return absl::InvalidArgumentError(
        absl::StrCat("step must be from ", lowest, " to 2^62, not ", part.step()));
  }
  if (part.has_beta1()) EMBANK_RETURN_IF_ERROR(ValidateBeta1(part.beta1(), table.spec().optimizer));
  return ValidateLearningRate(part.lr());
}

std::optional<double> Beta1Of(const v1::Part& part) {
  return part.has_beta1() ? std::optional(part.beta1()) : std::nullopt;
}

double LearningRateOf(const v1::Part& part, const StoredTable& table) {
  return part.has_lr() ? part.lr() : LearningRate(table.spec().optimizer);
}

absl::StatusOr<std::vector<uint32_t>> ReadPartitions(
    const StoredTable& table, const google::protobuf::RepeatedField<uint32_t>& partitions) {
  std::vector<uint32_t> all(partitions.begin(), partitions.end());
  if (std::adjacent_find(all.begin(), all.end(), std::greater_equal()) != all.end())
    return absl::InvalidArgumentError("the partitions are not in ascending order");
  EMBANK_RETURN_IF_ERROR(table.CheckServes(all));
  return all;
}

absl::Status CheckTablesDiffer(const std::vector<RequestPart>& parts) {
  absl::flat_hash_set<const StoredTable*> tables;
  for (const RequestPart& part : parts) {
    if (tables.insert(part.table.get()).second) continue;
    return AboutTable(part.table->spec().name,
                      absl::InvalidArgumentError("a write may have only one part for a table"));
  }
  return absl::OkStatus();
}

absl::Status CheckArraySize(const char* name, const wire::ArrayReader& array, size_t bytes) {
  if (array.remaining() == bytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " has ", array.remaining(), " bytes, but the parts call for ", bytes));
}

absl::StatusOr<std::vector<RequestPart>> ReadParts(
    const Shard::Visit& visit, const google::protobuf::RepeatedPtrField<v1::Part>& parts,
    wire::Arrays& arrays) {
  // With this and 32-bit counts, none of the sums below can overflow.
  EMBANK_RETURN_IF_ERROR(CheckLimit("parts", parts.size(), kMaxRequestParts));

  std::vector<RequestPart> result;
  result.reserve(parts.size());
  int64_t ids = 0;
  int64_t bags = 0;
  int64_t weights = 0;
  int64_t row_bytes = 0;
  for (const v1::Part& proto : parts) {
    RequestPart& part = result.emplace_back();
    EMBANK_ASSIGN_OR_RETURN(part.table, FindTable(*visit.holdings, proto));
    part.has_bags = proto.bag_count() > 0;
    if (proto.weighted() && !part.has_bags) {
      return absl::InvalidArgumentError("a part has weights but no bags");
    }
    part.id_count = proto.id_count();
    part.value_rows = part.has_bags ? proto.bag_count() : proto.id_count();
    ids += proto.id_count();
    bags += proto.bag_count();
    weights += proto.weighted() ? proto.id_count() : 0;
    row_bytes +=
        static_cast<int64_t>(std::max(proto.id_count(), proto.bag_count()) * part.row_bytes());
  }
  EMBANK_RETURN_IF_ERROR(CheckLimit("IDs", ids, kMaxRequestIds));
  EMBANK_RETURN_IF_ERROR(CheckLimit("bags", bags, kMaxRequestIds));
  EMBANK_RETURN_IF_ERROR(CheckLimit("bytes of rows", row_bytes, kMaxRequestBytes));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("ids", arrays.ids, ids * sizeof(int64_t)));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("offsets", arrays.offsets, bags * sizeof(int64_t)));
  EMBANK_RETURN_IF_ERROR(CheckArraySize("weights", arrays.weights, weights * sizeof(float)));

  for (int i = 0; i < parts.size(); ++i) {
    EMBANK_RETURN_IF_ERROR(
        AboutTable(result[i].table->spec().name, ReadArrays(parts[i], arrays, result[i])));
  }
  return result;
}

absl::Status ForEachPart(const std::vector<RequestPart>& parts,
                         absl::FunctionRef<absl::Status(int)> work) {
  return ParallelTry(parts.size(), NamedBytes(parts), [&](size_t i) {
    return AboutTable(parts[i].table->spec().name, work(static_cast<int>(i)));
  });
}

size_t NamedBytes(const std::vector<RequestPart>& parts) {
  size_t bytes = 0;
  for (const RequestPart& part : parts) bytes += part.id_count * part.row_bytes();
  return bytes;
}

size_t ValueBytes(const std::vector<RequestPart>& parts) {
  size_t bytes = 0;
  for (const RequestPart& part : parts) bytes += part.value_bytes();
  return bytes;
}

}  // namespace embank
