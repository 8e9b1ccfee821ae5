// The types of number that files hold.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace embank::io {

struct NumberType {
  std::string_view safetensors_name;
  std::string_view npy_name;  // Without its byte order.
  size_t bytes;
  // Converts little-endian numbers, rounding to the nearest. One that is too large becomes
  // infinite.
  void (*convert)(const std::byte* in, std::span<float> out);
};

// Null for a type that cannot be a table's.
const NumberType* FindSafetensorsType(std::string_view name);
const NumberType* FindNpyType(std::string_view name);

}  // namespace embank::io
