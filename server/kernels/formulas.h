// The arithmetic of a table, one value at a time, for every device.
//
// Stored values come only from + - * / sqrt and integer operations, compiled without contraction.
// IEEE 754 fixes each of those to the bit, so every device agrees.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <variant>

#include <embank/table_spec.h>

#include "common/base/portable.h"
#include "common/rows/bfloat16.h"
#include "server/kernels/random.h"

namespace embank {

inline float Narrow(double setting) { return static_cast<float>(setting); }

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

// The initializers. RuleFor turns one's settings into a rule, which makes a value from 32 random
// bits.

struct NormalRule {
  float std;
  float mean;
  EMBANK_FORMULA float operator()(uint32_t bits) const { return mean + std * UnitNormal(bits); }
};

inline NormalRule RuleFor(const Normal& init) { return {Narrow(init.std), Narrow(init.mean)}; }

struct UniformRule {
  float low;
  float width;
  float highest;  // The last float below the upper end, which rounding could otherwise reach.
  EMBANK_FORMULA float operator()(uint32_t bits) const {
    const float value = low + width * UnitUniform(bits);
    return value < highest ? value : highest;
  }
};

inline UniformRule RuleFor(const Uniform& init) {
  const float low = Narrow(init.low);
  const float high = Narrow(init.high);
  return {low, high - low, nextafterf(high, low)};
}

struct ConstantRule {
  float value;
  EMBANK_FORMULA float operator()(uint32_t /*bits*/) const { return value; }
};

inline ConstantRule RuleFor(const Constant& init) { return {Narrow(init.value)}; }

using InitRule = std::variant<NormalRule, UniformRule, ConstantRule>;

// The optimizers. RuleFor turns one's settings into the rule for step number `step`, counted from
// 1, with `lr` in place of its own rate. The kernels run any rule that has one of two forms:
//
// - An element-wise rule takes a weight, its gradient and its float in each of kStateTensors
//   tensors, of which there are at most two. It advances those floats, and returns the new weight.
// - A row-wise rule has one more float of state for each row, behind those. Its Rate advances that
//   float, given the sum of the row's squared gradients. At(rate) is then the element-wise rule for
//   the row.

template <typename Rule>
concept RowWiseRule = requires {
  &Rule::Rate;
};

// The order of a row's sum of squares is part of the result. Partial sum i adds columns i, i + 16,
// and so on, from left to right. Then the upper half of the partial sums is added to the lower
// half, until one is left.
inline constexpr size_t kPartialSums = 16;

// What is done to a row's gradient before any rule sees it. 0 turns either step off.
struct GradientRule {
  double max_norm = 0;
  float decay = 0;

  bool changes_anything() const { return max_norm != 0 || decay != 0; }

  // The squares are summed as doubles, because the gradients that need clipping most would overflow
  // a float.
  EMBANK_FORMULA float Scale(double sum_of_squares) const {
    const double norm = sqrt(sum_of_squares);
    return max_norm != 0 && norm > max_norm ? static_cast<float>(max_norm / norm) : 1.0F;
  }
  EMBANK_FORMULA float operator()(float w, float g, float scale) const {
    const float decayed = g * scale + decay * w;
    return decay != 0 ? decayed : g * scale;
  }
};

// g / (sqrt(s) + eps), and 0 in place of the NaN that an eps of 0 gives for a zero gradient.
EMBANK_FORMULA float Normalize(float g, float s, float eps) {
  const float scale = sqrtf(s) + eps;
  const float quotient = g / scale;
  return scale > 0 ? quotient : 0.0F;
}

struct SgdRule {
  static constexpr int kStateTensors = 0;
  float lr;
  EMBANK_FORMULA float operator()(float w, float g) const { return w - lr * g; }
};

inline SgdRule RuleFor(const SGD& /*optimizer*/, double lr, int64_t /*step*/) {
  return {Narrow(lr)};
}

struct AdagradRule {
  static constexpr int kStateTensors = 1;
  float lr;
  float eps;
  EMBANK_FORMULA float operator()(float w, float g, float& s) const {
    s = s + g * g;
    return w - lr * Normalize(g, s, eps);
  }
};

inline AdagradRule RuleFor(const Adagrad& optimizer, double lr, int64_t /*step*/) {
  return {Narrow(lr), Narrow(optimizer.eps)};
}

struct RowWiseAdagradRule {
  static constexpr int kStateTensors = 0;
  float lr;
  float eps;
  EMBANK_FORMULA float Rate(float sum_of_squares, size_t dim, float& s) const {
    s = s + sum_of_squares / static_cast<float>(dim);
    return Normalize(lr, s, eps);
  }
  EMBANK_FORMULA SgdRule At(float rate) const { return {rate}; }
};

inline RowWiseAdagradRule RuleFor(const RowWiseAdagrad& optimizer, double lr, int64_t /*step*/) {
  return {Narrow(lr), Narrow(optimizer.eps)};
}

struct SparseAdamRule {
  static constexpr int kStateTensors = 2;
  float step_size;  // The learning rate with both bias corrections.
  float shrink;     // 1 - lr * weight_decay. A rule that has this gets no decay in its gradient.
  float beta1;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float eps;
  EMBANK_FORMULA float operator()(float w, float g, float& m, float& v) const {
    m = beta1 * m + one_minus_beta1 * g;
    v = beta2 * v + one_minus_beta2 * (g * g);
    return w * shrink - step_size * Normalize(m, v, eps);
  }
};

// By repeated squaring, because std::pow differs from one C library to the next.
inline double Power(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

inline SparseAdamRule RuleFor(const SparseAdam& optimizer, double lr, int64_t step) {
  const auto [beta1, beta2] = optimizer.betas;
  return {.step_size = Narrow(lr * std::sqrt(1 - Power(beta2, step)) / (1 - Power(beta1, step))),
          .shrink = Narrow(1 - lr * optimizer.weight_decay),
          .beta1 = Narrow(beta1),
          .one_minus_beta1 = Narrow(1 - beta1),
          .beta2 = Narrow(beta2),
          .one_minus_beta2 = Narrow(1 - beta2),
          .eps = Narrow(optimizer.eps)};
}

struct RowWiseAdamRule {
  static constexpr int kStateTensors = 1;

  struct Momentum {
    static constexpr int kStateTensors = 1;
    float rate;
    float shrink;
    float beta1;
    float one_minus_beta1;
    EMBANK_FORMULA float operator()(float w, float g, float& m) const {
      m = beta1 * m + one_minus_beta1 * g;
      return w * shrink - rate * m;
    }
  };

  float step_size;   // The learning rate with the first bias correction.
  float correction;  // The second.
  float shrink;
  float beta1;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float eps;
  EMBANK_FORMULA float Rate(float sum_of_squares, size_t dim, float& v) const {
    v = beta2 * v + one_minus_beta2 * (sum_of_squares / static_cast<float>(dim));
    return Normalize(step_size, v / correction, eps);
  }
  EMBANK_FORMULA Momentum At(float rate) const { return {rate, shrink, beta1, one_minus_beta1}; }
};

inline RowWiseAdamRule RuleFor(const RowWiseAdam& optimizer, double lr, int64_t step) {
  const auto [beta1, beta2] = optimizer.betas;
  return {.step_size = Narrow(lr / (1 - Power(beta1, step))),
          .correction = Narrow(1 - Power(beta2, step)),
          .shrink = Narrow(1 - lr * optimizer.weight_decay),
          .beta1 = Narrow(beta1),
          .one_minus_beta1 = Narrow(1 - beta1),
          .beta2 = Narrow(beta2),
          .one_minus_beta2 = Narrow(1 - beta2),
          .eps = Narrow(optimizer.eps)};
}

struct FtrlRule {
  static constexpr int kStateTensors = 2;
  float lr;
  float l1;
  float ridge;  // 2 * l2 + beta / lr.
  // It changes nothing where it would divide by 0, as at the start of a warm-up.
  EMBANK_FORMULA float operator()(float w, float g, float& n, float& z) const {
    const float next_n = n + g * g;
    const float root = sqrtf(next_n);
    const float next_z = z + (g - (root - sqrtf(n)) / lr * w);
    const float divisor = root / lr + ridge;
    const float low = next_z < -l1 ? -l1 : next_z;
    const float next_w = ((low > l1 ? l1 : low) - next_z) / divisor;
    const bool is_defined = lr > 0 && divisor > 0;
    n = is_defined ? next_n : n;
    z = is_defined ? next_z : z;
    return is_defined ? next_w : w;
  }
};

inline FtrlRule RuleFor(const FTRL& optimizer, double lr, int64_t /*step*/) {
  return {Narrow(lr), Narrow(optimizer.l1),
          lr > 0 ? Narrow(2 * optimizer.l2 + optimizer.beta / lr) : 0};
}

// Updates of a frozen table are refused before any rule runs.
struct FrozenRule {
  static constexpr int kStateTensors = 0;
  EMBANK_FORMULA float operator()(float w, float /*g*/) const { return w; }
};

inline FrozenRule RuleFor(const Frozen& /*optimizer*/, double /*lr*/, int64_t /*step*/) {
  return {};
}

template <typename... Kinds>
std::variant<decltype(RuleFor(Kinds(), 0, 0))...> RulesOf(const std::variant<Kinds...>&);

struct UpdateRule {
  decltype(RulesOf(Optimizer())) step;
  GradientRule gradient = {};
};

template <typename Kind>
UpdateRule UpdateRuleFor(const Kind& optimizer, double lr, int64_t step) {
  UpdateRule rule{RuleFor(optimizer, lr, step)};
  if constexpr (requires { optimizer.max_grad_norm; })
    rule.gradient.max_norm = optimizer.max_grad_norm;
  if constexpr (
      requires { optimizer.weight_decay; } && !requires { RuleFor(optimizer, lr, step).shrink; })
    rule.gradient.decay = Narrow(optimizer.weight_decay);
  return rule;
}

}  // namespace embank
