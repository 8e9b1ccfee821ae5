#include "server/kernels/rules.h"

#include <cmath>

#include "common/base/overloaded.h"
#include "common/model/spec.h"

namespace embank {
namespace {

float Narrow(double value) { return static_cast<float>(value); }

// By repeated squaring, because std::pow differs from one C library to the next.
double Power(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

SparseAdamRule MakeAdamRule(const SparseAdam& adam, double lr, int64_t step) {
  const auto [beta1, beta2] = adam.betas;
  return {.step_size = Narrow(lr * std::sqrt(1 - Power(beta2, step)) / (1 - Power(beta1, step))),
          .decay = Narrow(1 - lr * adam.weight_decay),
          .beta1 = Narrow(beta1),
          .one_minus_beta1 = Narrow(1 - beta1),
          .beta2 = Narrow(beta2),
          .one_minus_beta2 = Narrow(1 - beta2),
          .eps = Narrow(adam.eps)};
}

}  // namespace

RecordFormat MakeRecordFormat(const TableSpec& spec) {
  return {spec.dtype, static_cast<size_t>(spec.dim), static_cast<size_t>(WeightBytes(spec)),
          static_cast<size_t>(RecordBytes(spec))};
}

InitRule MakeInitRule(const Initializer& init) {
  return std::visit(Overloaded{
                        [](const Normal& i) -> InitRule {
                          return NormalRule{Narrow(i.std), Narrow(i.mean)};
                        },
                        [](const Uniform& i) -> InitRule {
                          const float low = Narrow(i.low);
                          const float high = Narrow(i.high);
                          return UniformRule{low, high - low, std::nextafter(high, low)};
                        },
                        [](const Constant& i) -> InitRule { return ConstantRule{Narrow(i.value)}; },
                    },
                    init);
}

float InitialState(const Optimizer& optimizer) {
  const auto* adagrad = std::get_if<Adagrad>(&optimizer);
  return adagrad != nullptr ? Narrow(adagrad->initial_accumulator_value) : 0;
}

UpdateRule MakeUpdateRule(const Optimizer& optimizer, double lr, int64_t step) {
  return std::visit(
      Overloaded{
          [&](const SGD&) -> UpdateRule { return SgdRule{Narrow(lr)}; },
          [&](const Adagrad& o) -> UpdateRule {
            return AdagradRule{Narrow(lr), Narrow(o.eps)};
          },
          [&](const RowWiseAdagrad& o) -> UpdateRule {
            return RowWiseAdagradRule{Narrow(lr), Narrow(o.eps)};
          },
          [&](const SparseAdam& o) -> UpdateRule { return MakeAdamRule(o, lr, step); },
      },
      optimizer);
}

}  // namespace embank
