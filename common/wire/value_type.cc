#include "common/wire/value_type.h"

#include <absl/strings/str_cat.h>

namespace embank::wire {
namespace {

absl::Status NoSuchValueType(int number) {
  return absl::InvalidArgumentError(absl::StrCat("there is no dtype number ", number));
}

}  // namespace

absl::StatusOr<ValueType> ValueTypeFromOption(DType wire_dtype) {
  if (wire_dtype == DType::kFloat32) return ValueType::kFloat32;
  if (wire_dtype == DType::kBFloat16) return ValueType::kBFloat16;
  return NoSuchValueType(static_cast<int>(wire_dtype));
}

absl::StatusOr<ValueType> ValueTypeFromProto(v1::TableSpec::DType values_dtype) {
  if (values_dtype == v1::TableSpec::FLOAT32) return ValueType::kFloat32;
  if (values_dtype == v1::TableSpec::BFLOAT16) return ValueType::kBFloat16;
  return NoSuchValueType(static_cast<int>(values_dtype));
}

v1::TableSpec::DType ToProto(ValueType type) {
  return type == ValueType::kFloat32 ? v1::TableSpec::FLOAT32 : v1::TableSpec::BFLOAT16;
}

}  // namespace embank::wire
