// What the framework layers do to a batch before it goes to the client.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include <embank/id_plan.h>

#include "python/native/bindings.h"
#include "python/native/row_sum.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

using Ids = Array<const int64_t>;
using Values = Array<const float>;
// The IDs, a row for each, and what those are multiplied by.
using SparseGradient = std::tuple<Ids, Values, float>;

void AppendTerm(const SparseGradient& term, size_t dim, RowSum& sum) {
  const auto& [ids, gradients, factor] = term;
  if (gradients.size() != ids.size() * dim) throw std::invalid_argument("an ID has no gradient");
  sum.ReserveMore(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const float* const row = gradients.data() + i * dim;
    factor == 1 ? sum.Append(ids.data()[i], row) : sum.Append(ids.data()[i], row, factor);
  }
}

nb::tuple SumById(const std::vector<SparseGradient>& terms, size_t dim,
                  const std::optional<IdPlan>& plan) {
  if (dim == 0) throw std::invalid_argument("dim must be above 0");
  RowSum::Result result;
  WithoutGil([&] {
    RowSum sum;
    for (const SparseGradient& term : terms) AppendTerm(term, dim, sum);
    result = sum.Sum(dim, plan);
  });
  const nb::object values = ToNumpy(reinterpret_cast<float*>(result.values.get()),
                                    {result.ids.size(), dim}, result.values);
  return nb::make_tuple(ToNumpy(std::move(result.ids)), values);
}

}  // namespace

void BindSums(nb::module_& module) {
  module.def("sum_by_id", SumById, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace embank::python
