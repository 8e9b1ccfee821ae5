#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include <absl/status/statusor.h>

// Compiles a function for AVX2 as well, to be picked at run time.
#if defined(__x86_64__) && !defined(__clang__)
#define VECTORIZED [[gnu::target_clones("avx2", "default")]]
#else
#define VECTORIZED
#endif

constexpr size_t kDim = 64;

inline float Dot(const float* a, const float* b) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < kDim; ++i) sum += a[i] * b[i];
  return sum;
}

// to += scale * from
inline void AddScaled(float* to, float scale, const float* from) {
#pragma omp simd
  for (size_t i = 0; i < kDim; ++i) to[i] += scale * from[i];
}

// This program cannot go on after an error, so it turns each into an exception for main to print.
inline void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

template <typename T>
T Check(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}
