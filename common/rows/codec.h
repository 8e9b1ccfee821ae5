// Between float32 rows and the forms in which tables store them. Client and shard share these, and
// every instruction set gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/status/status.h>
#include <embank/table_spec.h>

namespace embank {

using InRows = std::span<const std::byte* const>;
using OutRows = std::span<std::byte* const>;

// The addresses of `count` rows that lie end to end.
template <typename Byte>
std::vector<Byte*> RowsAt(Byte* start, size_t count, size_t row_bytes) {
  std::vector<Byte*> rows(count);
  for (size_t i = 0; i < count; ++i) rows[i] = start + i * row_bytes;
  return rows;
}

// Names the first weight that `dtype` cannot hold, with its row's ID. float32 and bfloat16 hold
// all.
absl::Status CheckStorable(DType dtype, size_t dim, InRows floats, std::span<const int64_t> ids);

void EncodeRows(DType dtype, size_t dim, InRows floats, OutRows stored);
void DecodeRows(DType dtype, size_t dim, InRows stored, OutRows floats);

// From one stored form to another, through float32. It fails as CheckStorable does.
absl::Status ConvertRows(DType from, DType to, size_t dim, InRows in, OutRows out,
                         std::span<const int64_t> ids);

}  // namespace embank
