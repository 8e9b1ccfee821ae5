// Trained vectors share a mean and a few strong directions, which dominate their cosines. Whitening
// removes the mean and gives every direction about the same variance.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common.h"

class Whitener {
 public:
  // Fits to `counts.size()` vectors of kDim floats, each weighted by its count.
  Whitener(std::span<const float> vectors, std::span<const int64_t> counts);

  // Whitens any number of vectors in place.
  void Apply(std::span<float> vectors) const;

 private:
  using Vector = std::array<double, kDim>;

  Vector mean_{};
  std::array<Vector, kDim> factor_{};  // The covariance's lower Cholesky factor.
};
