#include "server/kernels/rules.h"

#include <variant>

#include "common/model/declarations.h"
#include "common/model/spec.h"

namespace embank {

RecordFormat MakeRecordFormat(const TableSpec& spec) {
  return {spec.dtype, static_cast<size_t>(spec.dim), static_cast<size_t>(WeightBytes(spec)),
          static_cast<size_t>(RecordBytes(spec))};
}

InitRule MakeInitRule(const Initializer& init) {
  return std::visit([](const auto& kind) -> InitRule { return RuleFor(kind); }, init);
}

StateValues InitialState(Optimizer optimizer) {
  const auto state = Declare(optimizer).state;
  if (state.empty()) return {};
  return {Narrow(state.front().initial_value), Narrow(state.back().initial_value)};
}

UpdateRule MakeUpdateRule(Optimizer optimizer, double lr, int64_t step,
                          std::optional<double> beta1) {
  if (beta1) *Declare(optimizer).Find("beta1") = *beta1;
  return std::visit([&](const auto& kind) { return UpdateRuleFor(kind, lr, step); }, optimizer);
}

}  // namespace embank
