#pragma once

#include <cstddef>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

namespace embank::wire {

// How values travel. How a table stores them is its DType. The two share an enum in ClientOptions
// and in the messages, but a new stored type is not thereby a type that can travel.
enum class ValueType { kFloat32, kBFloat16 };

// INVALID_ARGUMENT for a type that cannot travel.
absl::StatusOr<ValueType> ValueTypeFromOption(DType wire_dtype);
absl::StatusOr<ValueType> ValueTypeFromProto(int values_dtype);

// The size on the wire of rows that take `float_bytes` in float32.
inline size_t WireBytes(size_t float_bytes, ValueType type) {
  return type == ValueType::kFloat32 ? float_bytes : float_bytes / 2;
}

}  // namespace embank::wire
