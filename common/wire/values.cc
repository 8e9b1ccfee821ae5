#include "common/wire/values.h"

#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/rows/codec.h"
#include "common/rows/row_ops.h"
#include "common/threads/parallel.h"

namespace embank::wire {

ValueRows ReadValues(ArrayReader& in, size_t count, size_t dim, ValueType type) {
  const size_t row_bytes = dim * sizeof(float);
  ValueRows values{in.Rows(count, WireBytes(row_bytes, type)), nullptr};
  if (type == ValueType::kFloat32) return values;
  values.widened = AllocateBuffer(count * row_bytes);
  std::byte* const floats = values.widened.get();
  ParallelFor(count, row_bytes, [&](size_t begin, size_t end) {
    WidenRows(std::span(values.rows).subspan(begin, end - begin), dim, floats + begin * row_bytes);
    for (size_t i = begin; i < end; ++i) values.rows[i] = floats + i * row_bytes;
  });
  return values;
}

ValueRows ReadStoredValues(ArrayReader& in, size_t count, size_t dim, DType dtype) {
  const size_t row_bytes = dim * sizeof(float);
  ValueRows values{in.Rows(count, RowBytes(dtype, dim)), AllocateBuffer(count * row_bytes)};
  const std::vector<std::byte*> floats = RowsAt(values.widened.get(), count, row_bytes);
  ParallelFor(count, row_bytes, [&](size_t begin, size_t end) {
    DecodeRows(dtype, dim, std::span(values.rows).subspan(begin, end - begin),
               std::span(floats).subspan(begin));
  });
  values.rows.assign(floats.begin(), floats.end());
  return values;
}

absl::Status WriteValues(std::byte* out, size_t float_bytes, ValueType type,
                         absl::FunctionRef<absl::Status(std::byte*)> fill) {
  if (type == ValueType::kFloat32) return fill(out);
  const Buffer floats = AllocateBuffer(float_bytes);
  EMBANK_RETURN_IF_ERROR(fill(floats.get()));
  ParallelFor(float_bytes / sizeof(float), sizeof(float), [&](size_t begin, size_t end) {
    NarrowFloats(floats.get() + begin * sizeof(float), end - begin, out + begin * sizeof(uint16_t));
  });
  return absl::OkStatus();
}

}  // namespace embank::wire
