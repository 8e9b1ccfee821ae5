// How a row's weights lie in memory under each dtype. docs/tables.md gives the same formulas.
//
// A form is made from a stored row, and its [] gives a column's weight. Its Encode makes such a row
// from float32 weights that have passed CheckStorable. Nothing needs alignment.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include <embank/table_spec.h>

#include "common/base/portable.h"
#include "common/rows/bfloat16.h"

namespace embank {

// A float of `kBits` with a sign, `kMantissa` bits of mantissa, and subnormal numbers.
template <int kBits, int kMantissa>
struct SmallFloat {
  static constexpr uint32_t kSign = 1U << (kBits - 1);
  static constexpr int kBias = (1 << (kBits - kMantissa - 2)) - 1;
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr float kSmallest = 1.0F / (1 << (kBias - 1 + kMantissa));

  // It knows no infinity and no NaN.
  EMBANK_FORMULA static float Decode(uint32_t bits) {
    const uint32_t magnitude = bits & (kSign - 1);
    const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * kSmallest;
    const uint32_t wide = magnitude < 1U << kMantissa ? BitCast<uint32_t>(subnormal)
                                                      : (magnitude << kDropped) + kRebias;
    return BitCast<float>(wide | (bits & kSign) << (32 - kBits));
  }

  // Rounds to the nearest, ties to even. `value` is within the type's range.
  EMBANK_FORMULA static uint32_t Encode(float value) {
    constexpr float kRounder = kSmallest * 0x1p23F;  // Its last bit is worth kSmallest.
    const uint32_t magnitude = BitCast<uint32_t>(value) & 0x7fffffff;
    const uint32_t subnormal =
        BitCast<uint32_t>(BitCast<float>(magnitude) + kRounder) - BitCast<uint32_t>(kRounder);
    const uint32_t nudge = (1U << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1);
    const uint32_t normal = (magnitude - kRebias + nudge) >> kDropped;
    return (magnitude < kRebias + (1U << 23) ? subnormal : normal) |
           (BitCast<uint32_t>(value) >> (32 - kBits) & kSign);
  }
};

struct Float32Number {
  using Stored = float;
  EMBANK_FORMULA static float Decode(float stored) { return stored; }
  EMBANK_FORMULA static float Encode(float value) { return value; }
};

struct BFloat16Number {
  using Stored = uint16_t;
  EMBANK_FORMULA static float Decode(uint16_t stored) { return FromBFloat16(stored); }
  EMBANK_FORMULA static uint16_t Encode(float value) { return ToBFloat16(value); }
};

struct Float16Number : SmallFloat<16, 10> {
  using Stored = uint16_t;
};

// A number for each weight, and nothing else.
template <typename Number>
class PlainForm {
 public:
  using Stored = typename Number::Stored;

  EMBANK_FORMULA PlainForm(const std::byte* row, size_t /*dim*/) : row_(row) {}
  EMBANK_FORMULA float operator[](size_t c) const { return Number::Decode(Load<Stored>(row_, c)); }

  EMBANK_FORMULA static void Encode(const std::byte* floats, size_t dim, std::byte* row) {
#pragma omp simd
    for (size_t c = 0; c < dim; ++c)
      Store(row, c, static_cast<Stored>(Number::Encode(Load<float>(floats, c))));
  }

 private:
  const std::byte* row_;
};

// FBGEMM's fused 8-bit rows: a byte for each weight, then a scale and an offset in float32.
class Int8Form {
 public:
  EMBANK_FORMULA Int8Form(const std::byte* row, size_t dim)
      : row_(row), scale_(Load<float>(row + dim, 0)), offset_(Load<float>(row + dim, 1)) {}

  EMBANK_FORMULA float operator[](size_t c) const {
    return fmaf(Load<uint8_t>(row_, c), scale_, offset_);
  }

  EMBANK_FORMULA static void Encode(const std::byte* floats, size_t dim, std::byte* row) {
    auto low = Load<float>(floats, 0);
    float high = low;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (size_t c = 0; c < dim; ++c) {
      const auto value = Load<float>(floats, c);
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
    low += 0.0F;  // Which of two zeros is the least would depend on the instruction set.
    high += 0.0F;
    const float inverse = 255 / (high - low + 1e-8F);
#pragma omp simd
    for (size_t c = 0; c < dim; ++c) {
      const float rounded = (Load<float>(floats, c) - low) * inverse + 0x1p23F;
      Store(row, c, static_cast<uint8_t>(BitCast<uint32_t>(rounded)));
    }
    Store(row + dim, 0, (high - low) / 255);
    Store(row + dim, 1, low);
  }

 private:
  const std::byte* row_;
  float scale_;
  float offset_;
};

// An E4M3 number for each weight, then a scale in float32.
class Float8Form {
 public:
  EMBANK_FORMULA Float8Form(const std::byte* row, size_t dim)
      : row_(row), scale_(Load<float>(row + dim, 0)) {}

  EMBANK_FORMULA float operator[](size_t c) const {
    return E4M3::Decode(Load<uint8_t>(row_, c)) * scale_;
  }

  EMBANK_FORMULA static void Encode(const std::byte* floats, size_t dim, std::byte* row) {
    int32_t largest = 0;
    for (size_t c = 0; c < dim; ++c) {
      const int32_t magnitude = Load<int32_t>(floats, c) & 0x7fffffff;
      largest = magnitude > largest ? magnitude : largest;
    }
    const float scale = BitCast<float>(largest) / kLargest;
    const float divisor = scale > 0 ? scale : 1;
#pragma omp simd
    for (size_t c = 0; c < dim; ++c) {
      float value = Load<float>(floats, c) / divisor;  // A subnormal scale can be far too small.
      value = value < kLargest ? value : kLargest;
      Store(row, c, static_cast<uint8_t>(E4M3::Encode(value > -kLargest ? value : -kLargest)));
    }
    Store(row + dim, 0, scale);
  }

 private:
  using E4M3 = SmallFloat<8, 3>;
  static constexpr float kLargest = 448;

  const std::byte* row_;
  float scale_;
};

// Calls `body.operator()<Form>()`.
template <typename Body>
[[gnu::always_inline]] inline void WithForm(DType dtype, Body body) {
  switch (dtype) {
    case DType::kFloat32:
      return body.template operator()<PlainForm<Float32Number>>();
    case DType::kBFloat16:
      return body.template operator()<PlainForm<BFloat16Number>>();
    case DType::kFloat16:
      return body.template operator()<PlainForm<Float16Number>>();
    case DType::kInt8:
      return body.template operator()<Int8Form>();
    case DType::kFloat8:
      return body.template operator()<Float8Form>();
  }
}

}  // namespace embank
