// The arithmetic of a table, one value at a time, for every device.
//
// Stored values come only from + - * / sqrt and integer operations, compiled without contraction.
// IEEE 754 fixes each of those to the bit, so every device agrees.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <variant>

#include "common/base/portable.h"
#include "common/rows/bfloat16.h"
#include "server/kernels/random.h"

namespace embank {

// The formats of stored weights.

struct Float32Weights {
  using Stored = float;
  EMBANK_FORMULA static float Decode(Stored stored) { return stored; }
  EMBANK_FORMULA static Stored Encode(float value) { return value; }
  EMBANK_FORMULA static Stored EncodeUpdated(float value, uint64_t /*key*/, size_t /*column*/,
                                             float /*gradient*/) {
    return value;
  }
};

struct BFloat16Weights {
  using Stored = uint16_t;
  EMBANK_FORMULA static float Decode(Stored stored) { return FromBFloat16(stored); }
  EMBANK_FORMULA static Stored Encode(float value) { return ToBFloat16(value); }

  // Rounds up or down at random, so that the expected result is `value`. The gradient joins the key
  // so that trainers that use the same step number do not round alike.
  EMBANK_FORMULA static Stored EncodeUpdated(float value, uint64_t key, size_t column,
                                             float gradient) {
    const uint32_t bits =
        RandomBits(key, static_cast<uint32_t>(column)) ^ BitCast<uint32_t>(gradient);
    return ToBFloat16(value, Mix32(bits) >> 16);
  }
};

// The initializers: a value from 32 random bits.

struct NormalRule {
  float std;
  float mean;
  EMBANK_FORMULA float operator()(uint32_t bits) const { return mean + std * UnitNormal(bits); }
};

struct UniformRule {
  float low;
  float width;
  float highest;  // The last float below the upper end, which rounding could otherwise reach.
  EMBANK_FORMULA float operator()(uint32_t bits) const {
    const float value = low + width * UnitUniform(bits);
    return value < highest ? value : highest;
  }
};

struct ConstantRule {
  float value;
  EMBANK_FORMULA float operator()(uint32_t /*bits*/) const { return value; }
};

using InitRule = std::variant<NormalRule, UniformRule, ConstantRule>;

// The optimizers: each returns the new weight.

// g / (sqrt(s) + eps), and 0 in place of the NaN that an eps of 0 gives for a zero gradient.
EMBANK_FORMULA float Normalize(float g, float s, float eps) {
  const float scale = sqrtf(s) + eps;
  const float quotient = g / scale;
  return scale > 0 ? quotient : 0.0F;
}

struct SgdRule {
  float lr;
  EMBANK_FORMULA float operator()(float w, float g) const { return w - lr * g; }
};

struct AdagradRule {
  float lr;
  float eps;
  EMBANK_FORMULA float operator()(float w, float g, float& s) const {
    s = s + g * g;
    return w - lr * Normalize(g, s, eps);
  }
};

struct RowWiseAdagradRule {
  // The order of the sum of squares is part of the result: lane i adds columns i, i + 16, ... from
  // left to right, and then the upper half of the lanes is added to the lower until one is left.
  static constexpr size_t kLanes = 16;

  float lr;
  float eps;

  // Advances the row's state `s`, and returns the step to take on each of its weights.
  EMBANK_FORMULA SgdRule ForRow(float sum_of_squares, size_t dim, float& s) const {
    s = s + sum_of_squares / static_cast<float>(dim);
    return {Normalize(lr, s, eps)};
  }
};

struct SparseAdamRule {
  float step_size;  // The learning rate with both bias corrections.
  float decay;      // 1 - lr * weight_decay.
  float beta1;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float eps;
  EMBANK_FORMULA float operator()(float w, float g, float& m, float& v) const {
    m = beta1 * m + one_minus_beta1 * g;
    v = beta2 * v + one_minus_beta2 * (g * g);
    return w * decay - step_size * Normalize(m, v, eps);
  }
};

using UpdateRule = std::variant<SgdRule, AdagradRule, RowWiseAdagradRule, SparseAdamRule>;

}  // namespace embank
