// Counter-based random numbers: each is a function of a key and a column, with no state.
//
// The initializers built on these define the value of every untrained row, so any change here
// changes users' tables. Golden values in the tests pin them.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/base/portable.h"

namespace embank {

// The key of one row's initial values.
EMBANK_FORMULA uint64_t RowKey(uint64_t seed, int64_t id) {
  return SplitMix64(SplitMix64(seed) ^ SplitMix64(~static_cast<uint64_t>(id)));
}

// The key of one row's rounding in one step.
EMBANK_FORMULA uint64_t RoundingKey(uint64_t seed, int64_t id, int64_t step) {
  return SplitMix64(RowKey(seed, id) + static_cast<uint64_t>(step));
}

// Whether an update in `step` stores a row that is not stored yet.
EMBANK_FORMULA bool IsAdmitted(uint64_t seed, int64_t id, int64_t step, double probability) {
  return static_cast<double>(SplitMix64(~RoundingKey(seed, id, step)) >> 11) * 0x1p-53 <
         probability;
}

// MurmurHash3's finalizer. It uses 32-bit products, which every vector unit has.
EMBANK_FORMULA uint32_t Mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return x ^ (x >> 16);
}

EMBANK_FORMULA uint32_t RandomBits(uint64_t key, uint32_t column) {
  return Mix32(Mix32(static_cast<uint32_t>(key) + column * 0x9e3779b9U) ^
               static_cast<uint32_t>(key >> 32));
}

// One of the 2^24 evenly spaced floats in [0, 1).
EMBANK_FORMULA float UnitUniform(uint32_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24F;
}

// The natural logarithm of a positive, normal float. A library's differs from machine to machine.
EMBANK_FORMULA float PortableLog(float x) {
  // x = m * 2^exponent with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
  const int32_t exponent = (BitCast<int32_t>(x) - 0x3f3504f3) >> 23;
  const auto m = BitCast<float>(BitCast<int32_t>(x) - exponent * (1 << 23));
  const float z = (m - 1.0F) / (m + 1.0F);
  const float z2 = z * z;
  const float series = 2.0F + z2 * (0.666666667F + z2 * (0.4F + z2 * 0.285714286F));
  return static_cast<float>(exponent) * 0.693147181F + z * series;
}

// A standard normal, by inverting its distribution function at one of 2^24 points; the farthest is
// 5.4 from zero. The coefficients are from M. Giles, "Approximating the erfinv function".
EMBANK_FORMULA float UnitNormal(uint32_t bits) {
  const float x = static_cast<float>(static_cast<int32_t>(bits) >> 7 | 1) * 0x1p-24F;
  const float w = -PortableLog((1.0F - x) * (1.0F + x));
  const bool central = w < 5.0F;
  const float v = central ? w - 2.5F : sqrtf(w) - 3.0F;
  float p = central ? 2.81022636e-08F : -0.000200214257F;
  p = p * v + (central ? 3.43273939e-07F : 0.000100950558F);
  p = p * v + (central ? -3.5233877e-06F : 0.00134934322F);
  p = p * v + (central ? -4.39150654e-06F : -0.00367342844F);
  p = p * v + (central ? 0.00021858087F : 0.00573950773F);
  p = p * v + (central ? -0.00125372503F : -0.0076224613F);
  p = p * v + (central ? -0.00417768164F : 0.00943887047F);
  p = p * v + (central ? 0.246640727F : 1.00167406F);
  p = p * v + (central ? 1.50140941F : 2.83297682F);
  return 1.41421356F * p * x;
}

}  // namespace embank
