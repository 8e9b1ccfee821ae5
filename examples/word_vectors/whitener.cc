#include "whitener.h"

#include <cmath>
#include <numeric>

namespace {

// This share of the mean variance is added to every direction's. A short text leaves some
// directions with nothing but noise, which must not be stretched to match the rest.
constexpr double kShrinkage = 0.1;

}  // namespace

Whitener::Whitener(std::span<const float> vectors, std::span<const int64_t> counts) {
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  const auto weight = [&](size_t word) { return static_cast<double>(counts[word]) / total; };
  for (size_t word = 0; word < counts.size(); ++word) {
    for (size_t i = 0; i < kDim; ++i) mean_[i] += weight(word) * vectors[word * kDim + i];
  }

  std::array<Vector, kDim> covariance{};  // Its lower triangle.
  for (size_t word = 0; word < counts.size(); ++word) {
    Vector centred;
    for (size_t i = 0; i < kDim; ++i) {
      centred[i] = vectors[word * kDim + i] - mean_[i];
      const double weighted = weight(word) * centred[i];
      for (size_t j = 0; j <= i; ++j) covariance[i][j] += weighted * centred[j];
    }
  }
  double mean_variance = 0;
  for (size_t i = 0; i < kDim; ++i) mean_variance += covariance[i][i] / kDim;
  for (size_t i = 0; i < kDim; ++i) covariance[i][i] += kShrinkage * mean_variance;

  for (size_t i = 0; i < kDim; ++i) {
    for (size_t j = 0; j <= i; ++j) {
      double rest = covariance[i][j];
      for (size_t k = 0; k < j; ++k) rest -= factor_[i][k] * factor_[j][k];
      factor_[i][j] = j < i ? rest / factor_[j][j] : std::sqrt(rest);
    }
  }
}

void Whitener::Apply(std::span<float> vectors) const {
  for (size_t begin = 0; begin < vectors.size(); begin += kDim) {
    // Solves factor_ * whitened = vector - mean_, by forward substitution.
    const std::span<float> vector = vectors.subspan(begin, kDim);
    for (size_t i = 0; i < kDim; ++i) {
      double rest = vector[i] - mean_[i];
      for (size_t j = 0; j < i; ++j) rest -= factor_[i][j] * vector[j];
      vector[i] = static_cast<float>(rest / factor_[i][i]);
    }
  }
}
