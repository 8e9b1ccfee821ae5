// The backward pass and the step of the framework modules: all the tables at once.
//
// A Gradient is changed only under the GIL. Work that lets go of the GIL is done on a copy.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "common/threads/parallel.h"
#include "embank/group.h"
#include "python/native/background_call.h"
#include "python/native/bindings.h"
#include "python/native/gathered_gradient.h"

namespace embank::python {
namespace {

// Its rows may lie apart, as the columns of one feature do in a concatenated gradient.
using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;
using Additions =
    std::vector<std::tuple<GatheredGradient*, std::vector<std::tuple<SharedFeature, Matrix>>>>;
// Each gradient is a copy, which keeps its rows alive. The numbers are lr and beta1.
using Steps = std::vector<std::tuple<Table, GatheredGradient, double, std::optional<double>>>;

void AddGradients(const Additions& additions) {
  std::vector<GatheredGradient> results;
  std::vector<std::vector<OutputGradient>> outputs;
  size_t bytes = 0;
  for (const auto& [gathered, terms] : additions) {
    results.push_back(*gathered);
    outputs.emplace_back();
    for (const auto& [shared, matrix] : terms) {
      const size_t dim = gathered->dim();
      if (matrix.shape(0) != shared.feature->rows() || matrix.shape(1) != dim ||
          (matrix.size() > 0 && dim > 1 && matrix.stride(1) != 1))
        throw std::invalid_argument("a gradient does not have the shape of its lookup");
      outputs.back().push_back({shared.feature, matrix.data(), matrix.stride(0)});
      bytes += matrix.nbytes();
    }
  }
  WithoutGil([&] {
    ParallelTry(results.size(), bytes, [&](size_t i) {
      results[i].Add(outputs[i]);
      return absl::OkStatus();
    }).IgnoreError();
  });
  for (size_t i = 0; i < results.size(); ++i) *std::get<0>(additions[i]) = std::move(results[i]);
}

GatheredGradient Summed(GatheredGradient gradient) {
  WithoutGil([&] { gradient.SumBags(); });
  return gradient;
}

void SetValues(GatheredGradient& gradient, const Array<const float>& values) {
  const RowSum::Result& rows = gradient.rows();
  if (gradient.is_pooled() || values.size() != rows.ids.size() * gradient.dim())
    throw std::invalid_argument("a table's gradient must keep its shape");
  gradient.SetValues({values.data(), values.size()});
}

std::vector<UpdateItem> ItemsOf(const Steps& steps) {
  std::vector<UpdateItem> items;
  items.reserve(steps.size());
  for (const auto& [table, gradient, lr, beta1] : steps)
    gradient.AppendItems(table, {lr, beta1}, items);
  return items;
}

// For a Client, and for a Group.
template <typename Sender>
void BindSending(nb::module_& module) {
  module.def("send_gradients", [](const Sender& sender, const Steps& steps) {
    Call([&] { return sender.UpdateMany(ItemsOf(steps)); });
  });
  module.def("send_gradients_async", [](const Sender& sender, const Steps& steps) {
    return StartUpdate(sender, ItemsOf(steps), steps);
  });
}

}  // namespace

void BindGradients(nb::module_& module) {
  nb::class_<GatheredGradient>(module, "Gradient")
      .def(nb::init<size_t>())
      .def_prop_ro("is_pooled", &GatheredGradient::is_pooled)
      .def_prop_ro("is_finite", &GatheredGradient::is_finite)
      .def_prop_ro("ids", [](const GatheredGradient& self) { return ToNumpy(self.rows().ids); })
      .def_prop_rw(
          "values",
          [](const GatheredGradient& self) {
            const RowSum::Result& rows = self.rows();
            return ToNumpy(reinterpret_cast<float*>(rows.values.get()),
                           {rows.ids.size(), self.dim()}, rows.values);
          },
          SetValues)
      .def("count_distinct", &GatheredGradient::CountDistinct)
      .def("scale", &GatheredGradient::Scale)
      .def("summed", Summed);
  module.def("add_gradients", AddGradients);
  BindSending<Client>(module);
  BindSending<Group>(module);
}

}  // namespace embank::python
