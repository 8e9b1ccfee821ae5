// Conversions to and from protobuf's types. FromProto checks what it reads.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include "common/model/catalog.h"
#include "common/model/outcome.h"
#include "common/wire/value_type.h"
#include "embank/v1/shard.pb.h"

namespace embank::wire {

v1::TableSpec::DType ToProto(DType dtype);
v1::TableSpec::DType ToProto(ValueType type);
v1::Member ToProto(const Member& member);
v1::TableEntry ToProto(const TableEntry& entry);
v1::DescribeReply::Table ToProto(const TableReport& table);
v1::Layout ToProto(const Layout& layout);
v1::Catalog ToProto(const Catalog& catalog);
v1::DescribeReply ToProto(const ShardReport& report);
v1::Outcome ToProto(const Outcome& outcome);

absl::StatusOr<std::vector<Member>> FromProto(
    const google::protobuf::RepeatedPtrField<v1::Member>& proto);
absl::StatusOr<TableEntry> FromProto(const v1::TableEntry& proto);
absl::StatusOr<std::vector<TableEntry>> FromProto(
    const google::protobuf::RepeatedPtrField<v1::TableEntry>& proto);
absl::StatusOr<TableReport> FromProto(const v1::DescribeReply::Table& proto);
absl::StatusOr<Layout> FromProto(const v1::Layout& proto);
absl::StatusOr<Catalog> FromProto(const v1::Catalog& proto);
absl::StatusOr<ShardReport> FromProto(const v1::DescribeReply& proto);
Outcome FromProto(const v1::Outcome& proto);

// Some of `count` partitions, in ascending order.
absl::StatusOr<std::vector<uint32_t>> PartitionsFromProto(
    const google::protobuf::RepeatedField<uint32_t>& proto, uint32_t count);

// For the `wait_ms` fields. Both cut a wait to kLongestControlWait.
uint32_t ToWaitMs(absl::Duration wait);
absl::Duration FromWaitMs(uint32_t wait_ms);

}  // namespace embank::wire
