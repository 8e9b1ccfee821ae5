#include <nanobind/stl/optional.h>

#include <string>
#include <utility>
#include <vector>

#include <embank/client.h>
#include <embank/mirror.h>

#include "python/native/bindings.h"
#include "python/native/callbacks.h"
#include "python/native/progress_bar.h"

namespace embank::python {

void BindCopies(nb::module_& module) {
  // `settings` has the copy's name, rows, dtype, optimizer and max_rows.
  module.def("copy", [](const Table& table, const Client& to, const TableSpec& settings,
                        bool replace, nb::callable show) {
    ProgressBar bar(std::move(show));
    std::vector<std::string> notes;
    const auto on_note = [&notes](const std::string& note) { notes.push_back(note); };
    const CopyOptions options{&to,     settings.rows,  settings.dtype,    settings.optimizer,
                              replace, bar.progress(), settings.max_rows, on_note};
    absl::StatusOr<Table> copy;
    bar.Run([&] { return (copy = table.Copy(settings.name, options)).status(); });
    return nb::make_tuple(*std::move(copy), ToList(notes));
  });
  module.def(
      "mirror",
      [](const Table& table, const Client& to, std::optional<DType> dtype) {
        return CallForValue([&] { return table.MirrorTo(to, dtype); });
      },
      nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<Mirror>(module, "Mirror")
      .def_prop_ro("was_taken_over", &Mirror::was_taken_over)
      .def("sync", [](const Mirror& mirror, nb::callable show) {
        ProgressBar bar(std::move(show));
        absl::StatusOr<int64_t> rows;
        bar.Run([&] { return (rows = mirror.Sync(bar.progress())).status(); });
        return *rows;
      });
}

}  // namespace embank::python
