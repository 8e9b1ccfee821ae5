// Keys, and which rows a table stores.
#include <nanobind/stl/vector.h>

#include <string_view>
#include <vector>

#include "python/native/bindings.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

// Stops before the first item that is neither bytes nor a str that is valid UTF-8.
nb::object HashKeys(const nb::list& texts) {
  std::vector<int64_t> keys;
  keys.reserve(texts.size());
  for (const nb::handle text : texts) {
    Py_ssize_t size = 0;
    const char* start = nullptr;
    if (PyUnicode_Check(text.ptr())) {
      start = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
      PyErr_Clear();
    } else if (PyBytes_Check(text.ptr())) {
      start = PyBytes_AsString(text.ptr());
      size = PyBytes_Size(text.ptr());
    }
    if (start == nullptr) break;
    keys.push_back(HashKey(std::string_view(start, size)));
  }
  return ToNumpy(std::move(keys));
}

}  // namespace

void BindStoredRows(nb::module_& module) {
  module.attr("any_key") = kAnyKey;
  module.def("hash_keys", HashKeys);
  module.def("delete", [](const Table& table, const Array<const int64_t>& ids) {
    return CallForValue([&] { return table.Delete(SpanOf(ids)); });
  });
  module.def("evict", [](const Table& table, int64_t idle_steps) {
    return CallForValue([&] { return table.Evict(idle_steps); });
  });
  module.def("keys", [](const Table& table) {
    return ToNumpy(CallForValue([&] { return table.Keys(); }));
  });
  module.def("scan", &Table::Scan);
  nb::class_<Scanner>(module, "Scanner").def("next", [](Scanner& scanner) {
    StoredRows found = CallForValue([&] { return scanner.Next(); });
    return nb::make_tuple(ToNumpy(std::move(found.ids)), ToNumpy(std::move(found.rows)));
  });
}

}  // namespace embank::python
