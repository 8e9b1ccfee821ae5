#include "io/base/number_types.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "common/rows/bfloat16.h"

namespace embank::io {
namespace {

float FromFloat16(uint16_t bits) {
  const uint32_t magnitude = (bits & 0x7fffU) << 13;
  // Moving the exponent by a product gets subnormal numbers right too.
  const float value = magnitude >= 0x0f800000 ? BitCast<float>(magnitude | 0x7f800000)
                                              : BitCast<float>(magnitude) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -value : value;
}

template <typename T>
float Narrow(T value) {
  return static_cast<float>(value);
}

template <typename T, float (*kToFloat)(T) = Narrow<T>>
void Convert(const std::byte* in, std::span<float> out) {
  for (size_t i = 0; i < out.size(); ++i) out[i] = kToFloat(Load<T>(in, i));
}

constexpr std::array kTypes = {
    NumberType{"F16", "f2", 2, Convert<uint16_t, FromFloat16>},
    NumberType{"BF16", "", 2, Convert<uint16_t, FromBFloat16>},
    NumberType{"F32", "f4", 4, Convert<float>},
    NumberType{"F64", "f8", 8, Convert<double>},
    NumberType{"I8", "i1", 1, Convert<int8_t>},
    NumberType{"U8", "u1", 1, Convert<uint8_t>},
    NumberType{"I16", "i2", 2, Convert<int16_t>},
    NumberType{"U16", "u2", 2, Convert<uint16_t>},
    NumberType{"I32", "i4", 4, Convert<int32_t>},
    NumberType{"U32", "u4", 4, Convert<uint32_t>},
    NumberType{"I64", "i8", 8, Convert<int64_t>},
    NumberType{"U64", "u8", 8, Convert<uint64_t>},
};

const NumberType* Find(std::string_view NumberType::*field, std::string_view name) {
  const auto* found = std::find_if(kTypes.begin(), kTypes.end(),
                                   [&](const NumberType& type) { return type.*field == name; });
  return name.empty() || found == kTypes.end() ? nullptr : found;
}

}  // namespace

const NumberType* FindSafetensorsType(std::string_view name) {
  return Find(&NumberType::safetensors_name, name);
}

const NumberType* FindNpyType(std::string_view name) { return Find(&NumberType::npy_name, name); }

}  // namespace embank::io
