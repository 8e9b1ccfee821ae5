// The parts of embank._native. It takes only arrays of the exact type, in C order; the Python
// package around it does the converting. python/embank/_native.pyi has its signatures.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>

#include <absl/types/span.h>
#include <embank/client.h>

namespace embank::python {

namespace nb = nanobind;

template <typename T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

template <typename T>
absl::Span<T> SpanOf(const Array<T>& array) {
  return {array.data(), array.size()};
}

void BindSpecs(nb::module_& module);
nb::class_<Client> BindClient(nb::module_& module);
void BindRows(nb::module_& module, nb::class_<Client>& client);
void BindSums(nb::module_& module);

}  // namespace embank::python
