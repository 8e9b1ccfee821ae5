#include "common/rows/codec.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/model/declarations.h"
#include "common/rows/prefetch.h"
#include "common/rows/row_ops.h"
#include "common/rows/stored_forms.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/rows/codec.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace embank::HWY_NAMESPACE {

template <typename Form>
void EncodeLoop(size_t dim, size_t stored_bytes, InRows floats, OutRows stored) {
  const RowPrefetcher prefetcher(stored_bytes);
  for (size_t i = 0; i < stored.size(); ++i) {
    prefetcher.Ahead(stored, i);
    Form::Encode(floats[i], dim, stored[i]);
  }
}

template <typename Form>
void DecodeLoop(size_t dim, size_t stored_bytes, InRows stored, OutRows floats) {
  const RowPrefetcher prefetcher(stored_bytes);
  for (size_t i = 0; i < stored.size(); ++i) {
    prefetcher.Ahead(stored, i);
    const Form weights(stored[i], dim);
    std::byte* const row = floats[i];
#pragma omp simd
    for (size_t c = 0; c < dim; ++c) Store(row, c, weights[c]);
  }
}

void EncodeAll(DType dtype, size_t dim, size_t bytes, InRows floats, OutRows stored) {
  WithForm(dtype, [&]<typename Form>() { EncodeLoop<Form>(dim, bytes, floats, stored); });
}

void DecodeAll(DType dtype, size_t dim, size_t bytes, InRows stored, OutRows floats) {
  WithForm(dtype, [&]<typename Form>() { DecodeLoop<Form>(dim, bytes, stored, floats); });
}

}  // namespace embank::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embank {

HWY_EXPORT(EncodeAll);
HWY_EXPORT(DecodeAll);

absl::Status CheckStorable(DType dtype, size_t dim, InRows floats, std::span<const int64_t> ids) {
  const StoredType type = Declare(dtype);
  if (type.trains() || MaxMagnitude(floats, dim) < type.limit) return absl::OkStatus();
  for (size_t row = 0; row < floats.size(); ++row) {
    for (size_t column = 0; column < dim; ++column) {
      const auto value = Load<float>(floats[row], column);
      if (std::abs(value) < type.limit) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("value ", value, " in column ", column, " of ID ", ids[row], " is beyond ",
                       type.name, ", which holds magnitudes below ", type.limit));
    }
  }
  return absl::InvalidArgumentError("a value changed during the call");
}

void EncodeRows(DType dtype, size_t dim, InRows floats, OutRows stored) {
  HWY_DYNAMIC_DISPATCH(EncodeAll)(dtype, dim, RowBytes(dtype, dim), floats, stored);
}

void DecodeRows(DType dtype, size_t dim, InRows stored, OutRows floats) {
  HWY_DYNAMIC_DISPATCH(DecodeAll)(dtype, dim, RowBytes(dtype, dim), stored, floats);
}

absl::Status ConvertRows(DType from, DType to, size_t dim, InRows in, OutRows out,
                         std::span<const int64_t> ids) {
  if (from == to) {
    const size_t bytes = RowBytes(to, dim);
    const RowPrefetcher prefetcher(bytes);
    for (size_t i = 0; i < in.size(); ++i) {
      prefetcher.Ahead(in, i);
      memcpy(out[i], in[i], bytes);
    }
    return absl::OkStatus();
  }
  constexpr size_t kFloatsInCache = 16 << 10;
  const size_t block = std::min(kFloatsInCache / dim + 1, in.size());
  std::vector<std::byte> buffer(from == DType::kFloat32 ? 0 : block * dim * sizeof(float));
  const auto decoded = RowsAt(buffer.data(), buffer.empty() ? 0 : block, dim * sizeof(float));
  for (size_t first = 0; first < in.size(); first += block) {
    const size_t count = std::min(block, in.size() - first);
    InRows floats = in.subspan(first, count);
    if (!decoded.empty()) {
      DecodeRows(from, dim, floats, decoded);
      floats = {decoded.data(), count};
    }
    EMBANK_RETURN_IF_ERROR(CheckStorable(to, dim, floats, ids.subspan(first)));
    EncodeRows(to, dim, floats, out.subspan(first, count));
  }
  return absl::OkStatus();
}

}  // namespace embank
#endif
