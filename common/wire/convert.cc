#include "common/wire/convert.h"

#include <algorithm>
#include <functional>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/model/features.h"
#include "common/model/spec.h"

namespace embank::wire {
namespace {

// A kind of initializer or optimizer is the field of a TableSpec that its declaration's key names.
// Each of its settings is a field of that message in the same way.
const google::protobuf::FieldDescriptor* FieldOf(const google::protobuf::Message& message,
                                                 const char* key) {
  return message.GetDescriptor()->FindFieldByName(key);
}

template <typename Choice>
void SetChoice(Choice choice, v1::TableSpec& spec) {
  const Declaration declaration = Declare(choice);
  google::protobuf::Message& proto =
      *v1::TableSpec::GetReflection()->MutableMessage(&spec, FieldOf(spec, declaration.key));
  for (const Setting& setting : declaration.settings)
    proto.GetReflection()->SetDouble(&proto, FieldOf(proto, setting.key), *setting.value);
}

template <typename Choice>
absl::StatusOr<Choice> GetChoice(const v1::TableSpec& spec, const char* what) {
  for (Choice& choice : EachKind<Choice>()) {
    const Declaration declaration = Declare(choice);
    const auto* const field = FieldOf(spec, declaration.key);
    if (!v1::TableSpec::GetReflection()->HasField(spec, field)) continue;
    const google::protobuf::Message& proto =
        v1::TableSpec::GetReflection()->GetMessage(spec, field);
    for (const Setting& setting : declaration.settings)
      *setting.value = proto.GetReflection()->GetDouble(proto, FieldOf(proto, setting.key));
    return choice;
  }
  return absl::InvalidArgumentError(absl::StrCat("the table has no known ", what));
}

static_assert(static_cast<int>(DType::kFloat32) == v1::TableSpec::FLOAT32);
static_assert(static_cast<int>(DType::kBFloat16) == v1::TableSpec::BFLOAT16);
static_assert(static_cast<int>(DType::kFloat16) == v1::TableSpec::FLOAT16);
static_assert(static_cast<int>(DType::kInt8) == v1::TableSpec::INT8);
static_assert(static_cast<int>(DType::kFloat8) == v1::TableSpec::FLOAT8);

v1::Protection ProtectionToProto(const Protection& protection) {
  v1::Protection proto;
  proto.set_version(protection.version);
  proto.set_tables_version(protection.tables_version);
  proto.set_failovers(protection.failovers);
  proto.set_lacks_room(protection.lacks_room);
  proto.set_has_its_share(protection.has_its_share);
  proto.mutable_backups()->Add(protection.backups.begin(), protection.backups.end());
  for (const std::string& address : protection.missing) proto.add_missing(address);
  proto.set_name(protection.name);
  proto.set_zone(protection.zone);
  proto.set_store_problem(protection.store_problem);
  return proto;
}

// `layout` is null for a shard that is blank.
absl::StatusOr<Protection> ProtectionFromProto(const v1::Protection& proto, const Layout* layout) {
  const auto is_sound = [&](uint32_t backup) {
    return backup == Protection::kNoBackup || backup < layout->members.size();
  };
  if (std::cmp_not_equal(proto.backups_size(), layout != nullptr ? layout->PartitionCount() : 0) ||
      !std::ranges::all_of(proto.backups(), is_sound))
    return absl::InvalidArgumentError("the backups do not fit the layout");
  return Protection{proto.version(),
                    proto.tables_version(),
                    proto.failovers(),
                    proto.lacks_room(),
                    proto.has_its_share(),
                    {proto.backups().begin(), proto.backups().end()},
                    {proto.missing().begin(), proto.missing().end()},
                    proto.name(),
                    proto.zone(),
                    proto.store_problem()};
}

}  // namespace

v1::TableSpec::DType ToProto(DType dtype) { return static_cast<v1::TableSpec::DType>(dtype); }

v1::TableSpec::DType ToProto(ValueType type) {
  return type == ValueType::kFloat32 ? v1::TableSpec::FLOAT32 : v1::TableSpec::BFLOAT16;
}

v1::Member ToProto(const Member& member) {
  v1::Member proto;
  proto.set_address(member.address);
  proto.set_instance(member.instance);
  return proto;
}

absl::StatusOr<std::vector<Member>> FromProto(
    const google::protobuf::RepeatedPtrField<v1::Member>& proto) {
  std::vector<Member> members;
  for (const v1::Member& member : proto) members.push_back({member.address(), member.instance()});
  EMBANK_RETURN_IF_ERROR(ValidateMembers(members));
  return members;
}

v1::TableEntry ToProto(const TableEntry& entry) {
  v1::TableEntry proto;
  proto.set_id(entry.id);
  proto.set_staged(entry.staged);
  proto.set_first_step(entry.first_step);
  proto.set_epoch(entry.epoch);
  proto.set_restoring(entry.restoring);
  proto.set_mirror(entry.mirror);
  proto.set_salt(entry.salt);
  proto.set_keeps_rows(entry.keeps_rows);
  proto.mutable_lost()->Add(entry.lost.begin(), entry.lost.end());
  v1::TableSpec& spec = *proto.mutable_spec();
  spec.set_name(entry.spec.name);
  spec.set_rows(entry.spec.rows);
  spec.set_dim(entry.spec.dim);
  spec.set_dtype(ToProto(entry.spec.dtype));
  spec.set_seed(entry.spec.seed.value_or(0));
  spec.set_grow(entry.spec.grow);
  spec.set_admit_probability(entry.spec.admit_probability);
  spec.set_max_rows(entry.spec.max_rows);
  SetChoice(entry.spec.init, spec);
  SetChoice(entry.spec.optimizer, spec);
  return proto;
}

absl::StatusOr<TableEntry> FromProto(const v1::TableEntry& proto) {
  if (proto.id() == 0) return absl::InvalidArgumentError("the table has no ID");
  TableSpec spec{.name = proto.spec().name(),
                 .rows = proto.spec().rows(),
                 .dim = proto.spec().dim(),
                 .dtype = static_cast<DType>(proto.spec().dtype()),
                 .seed = proto.spec().seed(),
                 .grow = proto.spec().grow(),
                 .max_rows = proto.spec().max_rows()};
  if (proto.spec().has_admit_probability())
    spec.admit_probability = proto.spec().admit_probability();
  EMBANK_ASSIGN_OR_RETURN(spec.init, GetChoice<Initializer>(proto.spec(), "initializer"));
  EMBANK_ASSIGN_OR_RETURN(spec.optimizer, GetChoice<Optimizer>(proto.spec(), "optimizer"));
  EMBANK_ASSIGN_OR_RETURN(spec, ResolveSpec(spec));
  if (proto.first_step() < 0 || proto.first_step() > int64_t{1} << 62)
    return absl::InvalidArgumentError("the first step is out of range");
  if (proto.restoring() ? !proto.staged() || proto.epoch() == 0 : proto.keeps_rows())
    return absl::InvalidArgumentError("a table that is restoring must be staged and have an epoch");
  EMBANK_ASSIGN_OR_RETURN(
      std::vector<uint32_t> lost,
      PartitionsFromProto(proto.lost(), proto.keeps_rows() ? kMaxPartitions : 0));
  return TableEntry{proto.id(),     std::move(spec),   proto.staged(),     proto.first_step(),
                    proto.epoch(),  proto.restoring(), proto.keeps_rows(), std::move(lost),
                    proto.mirror(), proto.salt()};
}

absl::StatusOr<std::vector<TableEntry>> FromProto(
    const google::protobuf::RepeatedPtrField<v1::TableEntry>& proto) {
  if (proto.size() > kMaxTables)
    return absl::InvalidArgumentError(absl::StrCat("it lists over ", kMaxTables, " tables"));
  std::vector<TableEntry> entries;
  for (const v1::TableEntry& entry : proto) {
    EMBANK_ASSIGN_OR_RETURN(entries.emplace_back(), FromProto(entry));
  }
  return entries;
}

v1::DescribeReply::Table ToProto(const TableReport& table) {
  v1::DescribeReply::Table proto;
  *proto.mutable_entry() = ToProto(table.entry);
  proto.set_step(table.step);
  proto.set_stored_rows(table.stored_rows);
  proto.set_memory_used(table.memory_used);
  proto.set_has_unfenced_clients(table.has_unfenced_clients);
  proto.set_removed_rows(table.removed_rows);
  return proto;
}

absl::StatusOr<TableReport> FromProto(const v1::DescribeReply::Table& proto) {
  EMBANK_ASSIGN_OR_RETURN(TableEntry entry, FromProto(proto.entry()));
  return TableReport{std::move(entry),
                     proto.step(),
                     proto.stored_rows(),
                     proto.memory_used(),
                     proto.has_unfenced_clients(),
                     proto.removed_rows()};
}

absl::StatusOr<std::vector<uint32_t>> PartitionsFromProto(
    const google::protobuf::RepeatedField<uint32_t>& proto, uint32_t count) {
  std::vector<uint32_t> partitions(proto.begin(), proto.end());
  if (std::ranges::adjacent_find(partitions, std::greater_equal()) != partitions.end() ||
      (!partitions.empty() && partitions.back() >= count))
    return absl::InvalidArgumentError("the partitions are out of order, or out of range");
  return partitions;
}

v1::Layout ToProto(const Layout& layout) {
  v1::Layout proto;
  proto.set_generation(layout.generation);
  for (const Member& member : layout.members) *proto.add_members() = ToProto(member);
  proto.set_coordinator(layout.coordinator);
  proto.set_version(layout.version);
  proto.mutable_owners()->Add(layout.placement.owners().begin(), layout.placement.owners().end());
  proto.mutable_ancestors()->Add(layout.ancestors.begin(), layout.ancestors.end());
  return proto;
}

absl::StatusOr<Layout> FromProto(const v1::Layout& proto) {
  Layout layout{.generation = proto.generation(),
                .members = {},
                .coordinator = proto.coordinator(),
                .placement = PartitionMap({proto.owners().begin(), proto.owners().end()}),
                .ancestors = {proto.ancestors().begin(), proto.ancestors().end()},
                .version = proto.version()};
  EMBANK_ASSIGN_OR_RETURN(layout.members, FromProto(proto.members()));
  EMBANK_RETURN_IF_ERROR(ValidateLayout(layout));
  return layout;
}

v1::Catalog ToProto(const Catalog& catalog) {
  v1::Catalog proto;
  proto.set_version(catalog.version);
  proto.set_restoring(catalog.restoring);
  *proto.mutable_layout() = ToProto(catalog.layout);
  for (const TableEntry& entry : catalog.tables) *proto.add_tables() = ToProto(entry);
  if (catalog.pending) *proto.mutable_pending() = ToProto(*catalog.pending);
  proto.mutable_lost()->Add(catalog.lost.begin(), catalog.lost.end());
  if (catalog.protection) *proto.mutable_protection() = ProtectionToProto(*catalog.protection);
  if (catalog.move) {
    v1::Move& move = *proto.mutable_move();
    move.set_number(catalog.move->number);
    move.set_partition(catalog.move->partition);
    move.set_to(catalog.move->to);
    move.set_pack(catalog.move->pack);
  }
  return proto;
}

absl::StatusOr<Catalog> FromProto(const v1::Catalog& proto) {
  Catalog catalog;
  catalog.version = proto.version();
  catalog.restoring = proto.restoring();
  EMBANK_ASSIGN_OR_RETURN(catalog.layout, FromProto(proto.layout()));
  EMBANK_ASSIGN_OR_RETURN(catalog.tables, FromProto(proto.tables()));
  EMBANK_ASSIGN_OR_RETURN(catalog.lost,
                          PartitionsFromProto(proto.lost(), catalog.layout.PartitionCount()));
  for (const v1::TableEntry& entry : proto.tables())
    EMBANK_RETURN_IF_ERROR(
        PartitionsFromProto(entry.lost(), catalog.layout.PartitionCount()).status());
  if (proto.has_pending()) {
    EMBANK_ASSIGN_OR_RETURN(catalog.pending, FromProto(proto.pending()));
  }
  if (proto.has_protection()) {
    EMBANK_ASSIGN_OR_RETURN(catalog.protection,
                            ProtectionFromProto(proto.protection(), &catalog.layout));
  }
  if (const v1::Move& move = proto.move(); proto.has_move()) {
    const Layout& layout = catalog.layout;
    if (move.partition() >= layout.PartitionCount() || move.to() >= layout.members.size() ||
        layout.OwnerOf(move.partition()) == move.to() || catalog.pending) {
      return absl::InvalidArgumentError("the catalog has a move that cannot be made");
    }
    catalog.move = Move{move.number(), move.partition(), move.to(), move.pack()};
  }
  return catalog;
}

v1::DescribeReply ToProto(const ShardReport& report) {
  v1::DescribeReply proto;
  proto.set_instance(report.instance);
  proto.set_advertised_address(report.advertised_address);
  proto.set_wanted_partitions(report.wanted_partitions);
  proto.set_claimed(report.claimed);
  if (report.layout) *proto.mutable_layout() = ToProto(*report.layout);
  if (report.last_layout) *proto.mutable_last_layout() = ToProto(*report.last_layout);
  proto.set_device(report.device);
  proto.set_simd(report.simd);
  proto.set_memory_used(report.memory_used);
  proto.set_memory_limit(report.memory_limit);
  for (const TableReport& table : report.tables) {
    const bool is_newer = !AreInRelease(FeaturesOf(table.entry.spec));
    *(is_newer ? proto.add_newer_tables() : proto.add_tables()) = ToProto(table);
  }
  proto.set_failure(report.failure);
  proto.set_restoring(report.restoring);
  proto.set_checkpoint(report.checkpoint);
  proto.set_time(report.time);
  proto.set_waiting_bytes(report.waiting_bytes);
  proto.set_has_cuts(report.has_cuts);
  proto.mutable_lost()->Add(report.lost.begin(), report.lost.end());
  proto.mutable_features()->Add(report.features.begin(), report.features.end());
  if (report.protection) *proto.mutable_protection() = ProtectionToProto(*report.protection);
  if (report.memory_available) proto.set_memory_available(*report.memory_available);
  return proto;
}

absl::StatusOr<ShardReport> FromProto(const v1::DescribeReply& proto) {
  ShardReport report{.instance = proto.instance(),
                     .advertised_address = proto.advertised_address(),
                     .wanted_partitions = proto.wanted_partitions(),
                     .claimed = proto.claimed(),
                     .layout = {},
                     .device = proto.device(),
                     .simd = proto.simd(),
                     .memory_used = proto.memory_used(),
                     .memory_limit = proto.memory_limit(),
                     .tables = {},
                     .failure = proto.failure(),
                     .restoring = proto.restoring(),
                     .checkpoint = proto.checkpoint(),
                     .features = {proto.features().begin(), proto.features().end()},
                     .time = proto.time(),
                     .waiting_bytes = proto.waiting_bytes(),
                     .has_cuts = proto.has_cuts()};
  if (proto.has_memory_available()) report.memory_available = proto.memory_available();
  if (proto.has_layout()) {
    EMBANK_ASSIGN_OR_RETURN(report.layout, FromProto(proto.layout()));
    EMBANK_ASSIGN_OR_RETURN(report.lost,
                            PartitionsFromProto(proto.lost(), report.layout->PartitionCount()));
  }
  if (proto.has_protection()) {
    EMBANK_ASSIGN_OR_RETURN(
        report.protection,
        ProtectionFromProto(proto.protection(), report.layout ? &*report.layout : nullptr));
  }
  if (proto.has_last_layout()) {
    EMBANK_ASSIGN_OR_RETURN(report.last_layout, FromProto(proto.last_layout()));
  }
  for (const auto* tables : {&proto.tables(), &proto.newer_tables()}) {
    for (const v1::DescribeReply::Table& table : *tables) {
      EMBANK_ASSIGN_OR_RETURN(report.tables.emplace_back(), FromProto(table));
    }
  }
  return report;
}

v1::Outcome ToProto(const Outcome& outcome) {
  v1::Outcome proto;
  proto.set_done(outcome.done);
  proto.set_code(static_cast<int>(outcome.status.code()));
  proto.set_message(std::string(outcome.status.message()));
  proto.set_progress(outcome.progress);
  proto.set_moved(outcome.moved);
  proto.set_unmoved(outcome.unmoved);
  return proto;
}

Outcome FromProto(const v1::Outcome& proto) {
  return {proto.done(), absl::Status(static_cast<absl::StatusCode>(proto.code()), proto.message()),
          proto.progress(), proto.moved(), proto.unmoved()};
}

uint32_t ToWaitMs(absl::Duration wait) {
  return static_cast<uint32_t>(absl::ToInt64Milliseconds(std::min(wait, kLongestControlWait)));
}

absl::Duration FromWaitMs(uint32_t wait_ms) {
  return std::min(absl::Milliseconds(wait_ms), kLongestControlWait);
}

}  // namespace embank::wire
