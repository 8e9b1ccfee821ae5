// The parts of embank._native. It takes only arrays of the exact type, in C order; the Python
// package around it does the converting. python/embank/_native.pyi has its signatures.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <utility>
#include <vector>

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

// A NumPy array over memory that `owner` holds.
template <typename T, typename Owner>
nb::object ToNumpy(T* data, const std::vector<size_t>& shape, Owner owner) {
  const nb::capsule keeper(new Owner(std::move(owner)),
                           [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  return nb::cast(nb::ndarray<nb::numpy, T>(data, shape.size(), shape.data(), keeper));
}

template <typename T>
nb::object ToNumpy(std::vector<T> items) {
  const size_t size = items.size();
  items.reserve(1);
  T* const data = items.data();
  return ToNumpy(data, {size}, std::move(items));
}

void BindSpecs(nb::module_& module);
nb::class_<Client> BindClient(nb::module_& module);
void BindRows(nb::module_& module, nb::class_<Client>& client);
void BindCheckpoints(nb::module_& module);
void BindFiles(nb::module_& module);
void BindSums(nb::module_& module);
void BindFeatures(nb::module_& module);
void BindGradients(nb::module_& module);
void BindStoredRows(nb::module_& module);
void BindCopies(nb::module_& module);
void BindQueries(nb::module_& module);
void BindJagged(nb::module_& module);

}  // namespace embank::python
