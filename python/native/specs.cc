// TableSpec and its parts, field for field.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include <embank/table_spec.h>

#include "python/native/bindings.h"

namespace embank::python {

void BindSpecs(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::kFloat32)
      .value("bfloat16", DType::kBFloat16);
  nb::class_<Normal>(module, "Normal")
      .def(nb::init<>())
      .def_rw("std", &Normal::std)
      .def_rw("mean", &Normal::mean);
  nb::class_<Uniform>(module, "Uniform")
      .def(nb::init<>())
      .def_rw("low", &Uniform::low)
      .def_rw("high", &Uniform::high);
  nb::class_<Constant>(module, "Constant").def(nb::init<>()).def_rw("value", &Constant::value);
  nb::class_<SGD>(module, "SGD").def(nb::init<>()).def_rw("lr", &SGD::lr);
  nb::class_<Adagrad>(module, "Adagrad")
      .def(nb::init<>())
      .def_rw("lr", &Adagrad::lr)
      .def_rw("eps", &Adagrad::eps)
      .def_rw("initial_accumulator_value", &Adagrad::initial_accumulator_value);
  nb::class_<RowWiseAdagrad>(module, "RowWiseAdagrad")
      .def(nb::init<>())
      .def_rw("lr", &RowWiseAdagrad::lr)
      .def_rw("eps", &RowWiseAdagrad::eps);
  nb::class_<SparseAdam>(module, "SparseAdam")
      .def(nb::init<>())
      .def_rw("lr", &SparseAdam::lr)
      .def_rw("betas", &SparseAdam::betas)
      .def_rw("eps", &SparseAdam::eps)
      .def_rw("weight_decay", &SparseAdam::weight_decay);
  nb::class_<TableSpec>(module, "TableSpec")
      .def(nb::init<>())
      .def_rw("name", &TableSpec::name)
      .def_rw("rows", &TableSpec::rows)
      .def_rw("dim", &TableSpec::dim)
      .def_rw("dtype", &TableSpec::dtype)
      .def_rw("init", &TableSpec::init)
      .def_rw("optimizer", &TableSpec::optimizer)
      .def_rw("seed", &TableSpec::seed, nb::arg().none())
      .def_rw("grow", &TableSpec::grow)
      .def_rw("admit_probability", &TableSpec::admit_probability);
}

}  // namespace embank::python
