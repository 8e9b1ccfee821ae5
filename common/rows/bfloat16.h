// bfloat16 is the upper half of a float32.
#pragma once

#include <cstdint>

#include "common/base/portable.h"

namespace embank {

EMBANK_FORMULA float FromBFloat16(uint16_t bits) { return BitCast<float>(uint32_t{bits} << 16); }

// Adds `nudge` to the bits that are dropped, unless that would round a number up to infinity.
EMBANK_FORMULA uint16_t ToBFloat16(float value, uint32_t nudge) {
  const auto bits = BitCast<uint32_t>(value);
  return static_cast<uint16_t>(((bits & 0x7fffffff) < 0x7f7f0000 ? bits + nudge : bits) >> 16);
}

// Rounds to the nearest, ties to even.
EMBANK_FORMULA uint16_t ToBFloat16(float value) {
  return ToBFloat16(value, 0x7fff + (BitCast<uint32_t>(value) >> 16 & 1));
}

}  // namespace embank
