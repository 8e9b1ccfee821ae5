// Rows as they travel, in float32 or bfloat16. Both sides work on them in float32.
#pragma once

#include <cstddef>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "common/base/buffer.h"
#include "common/wire/message.h"
#include "common/wire/value_type.h"

namespace embank::wire {

struct ValueRows {
  std::vector<const std::byte*> rows;  // In float32.
  Buffer widened;                      // Holds them, unless they are still in the message.
};

// The next `count` rows of `in`, which must outlive the result.
ValueRows ReadValues(ArrayReader& in, size_t count, size_t dim, ValueType type);

// The same for rows in the form in which a table stores them.
ValueRows ReadStoredValues(ArrayReader& in, size_t count, size_t dim, DType dtype);

// Has `fill` write `float_bytes` of float32 rows, which then arrive at `out` as `type`.
absl::Status WriteValues(std::byte* out, size_t float_bytes, ValueType type,
                         absl::FunctionRef<absl::Status(std::byte*)> fill);

}  // namespace embank::wire
