// Building blocks for formulas that must compile, and give the same bits, on every device.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define EMBANK_FORMULA __host__ __device__ __forceinline__
#else
#define EMBANK_FORMULA [[gnu::always_inline]] inline
#endif

namespace embank {

static_assert(std::endian::native == std::endian::little,
              "payloads are little-endian and are used in place");

// Rows are addressed as bytes, because neither records nor network buffers are aligned.
template <typename T>
EMBANK_FORMULA T Load(const std::byte* array, size_t index) {
  T value;
  memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
EMBANK_FORMULA void Store(std::byte* array, size_t index, T value) {
  memcpy(array + index * sizeof(T), &value, sizeof(T));
}

template <typename To, typename From>
EMBANK_FORMULA To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The first output of Steele, Lea and Flood's SplitMix64 generator, seeded with `x`.
EMBANK_FORMULA uint64_t SplitMix64(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace embank
