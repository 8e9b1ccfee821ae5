#include "common/wire/value_type.h"

#include <absl/strings/str_cat.h>

#include "embank/v1/shard.pb.h"

namespace embank::wire {
namespace {

absl::Status NoSuchValueType(int number) {
  return absl::InvalidArgumentError(
      absl::StrCat("values travel as float32 or bfloat16, and not as dtype number ", number));
}

}  // namespace

absl::StatusOr<ValueType> ValueTypeFromOption(DType wire_dtype) {
  if (wire_dtype == DType::kFloat32) return ValueType::kFloat32;
  if (wire_dtype == DType::kBFloat16) return ValueType::kBFloat16;
  return NoSuchValueType(static_cast<int>(wire_dtype));
}

absl::StatusOr<ValueType> ValueTypeFromProto(int values_dtype) {
  if (values_dtype == v1::TableSpec::FLOAT32) return ValueType::kFloat32;
  if (values_dtype == v1::TableSpec::BFLOAT16) return ValueType::kBFloat16;
  return NoSuchValueType(values_dtype);
}

}  // namespace embank::wire
