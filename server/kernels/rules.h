// Turns a table's settings into the constants that kernels use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <embank/table_spec.h>

#include "server/kernels/formulas.h"

namespace embank {

// A record is `dim` weights, followed at once by the optimizer's floats.
struct RecordFormat {
  DType dtype;
  size_t dim;
  size_t weight_bytes;
  size_t record_bytes;
};

// What the floats of a new row's optimizer state hold: `first` in up to `dim` of them, which are
// the first tensor, and `second` in the rest.
struct StateValues {
  float first = 0;
  float second = 0;
};

RecordFormat MakeRecordFormat(const TableSpec& spec);
InitRule MakeInitRule(const Initializer& init);
StateValues InitialState(Optimizer optimizer);

// The rule for step number `step`, counted from 1, with `lr` and `beta1` in place of the
// optimizer's own. Only one with betas takes a `beta1`.
UpdateRule MakeUpdateRule(Optimizer optimizer, double lr, int64_t step,
                          std::optional<double> beta1 = {});

}  // namespace embank
