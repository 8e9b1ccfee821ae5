// Rows as they travel, in float32 or bfloat16. Both sides work on them in float32.
#pragma once

#include <cstddef>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <embank/table_spec.h>

#include "common/base/buffer.h"
#include "common/wire/message.h"

namespace embank::wire {

// The size on the wire of rows that take `float_bytes` in float32.
inline size_t WireBytes(size_t float_bytes, DType dtype) {
  return dtype == DType::kFloat32 ? float_bytes : float_bytes / 2;
}

struct ValueRows {
  std::vector<const std::byte*> rows;  // In float32.
  Buffer widened;                      // Holds them, unless they are still in the message.
};

// The next `count` rows of `in`, which must outlive the result.
ValueRows ReadValues(ArrayReader& in, size_t count, size_t dim, DType dtype);

// Has `fill` write `float_bytes` of float32 rows, which then arrive at `out` as `dtype`.
absl::Status WriteValues(std::byte* out, size_t float_bytes, DType dtype,
                         absl::FunctionRef<absl::Status(std::byte*)> fill);

}  // namespace embank::wire
