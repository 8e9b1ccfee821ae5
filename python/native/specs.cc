// TableSpec and its parts, field for field.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstddef>
#include <span>
#include <variant>
#include <vector>

#include <embank/table_spec.h>

#include "common/model/declarations.h"
#include "python/native/bindings.h"

namespace embank::python {
namespace {

// The numbers of the argument at `index`: one, or several if it is a tuple.
template <typename Choice>
std::vector<double> GetArgument(Choice choice, size_t index) {
  const Declaration declaration = Declare(choice);
  const std::span<const Setting> settings = declaration.Arguments()[index];
  std::vector<double> numbers;
  for (const Setting& setting : settings) numbers.push_back(*setting.value);
  return numbers;
}

template <typename Choice>
Choice WithArgument(Choice choice, size_t index, const std::vector<double>& numbers) {
  const Declaration declaration = Declare(choice);
  const std::span<const Setting> settings = declaration.Arguments()[index];
  if (numbers.size() != settings.size()) throw nb::type_error("the tuple has the wrong length");
  for (size_t i = 0; i < numbers.size(); ++i) *settings[i].value = numbers[i];
  return choice;
}

// Binds one kind of initializer or optimizer as a class with a property for each argument.
template <typename Choice, typename Kind>
void BindKind(nb::module_& module, const Kind& defaults) {
  Choice choice = defaults;
  const Declaration declaration = Declare(choice);
  nb::class_<Kind> bound(module, declaration.name);
  bound.def(nb::init<>());
  const std::vector<std::span<const Setting>> arguments = declaration.Arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto get = [i](const Kind& self) { return GetArgument<Choice>(self, i); };
    const auto set = [i](Kind& self, const std::vector<double>& numbers) {
      self = std::get<Kind>(WithArgument<Choice>(self, i, numbers));
    };
    if (arguments[i].size() > 1) {
      bound.def_prop_rw(arguments[i][0].name, get, set);
    } else {
      bound.def_prop_rw(
          arguments[i][0].name, [get](const Kind& self) { return get(self)[0]; },
          [set](Kind& self, double number) { set(self, {number}); });
    }
  }
}

template <typename Choice>
void BindKinds(nb::module_& module) {
  for (const Choice& choice : EachKind<Choice>())
    std::visit([&](const auto& kind) { BindKind<Choice>(module, kind); }, choice);
}

}  // namespace

void BindSpecs(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (const StoredType& type : StoredTypes()) dtypes.value(type.name, type.dtype);
  BindKinds<Initializer>(module);
  BindKinds<Optimizer>(module);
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
      .def_rw("admit_probability", &TableSpec::admit_probability)
      .def_rw("max_rows", &TableSpec::max_rows);
}

}  // namespace embank::python
