// Imports and exports. Words are bytes here, and each `call` is a FileCall of the Python package.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/status_macros.h"
#include "python/native/bindings.h"
#include "python/native/callbacks.h"
#include "python/native/progress_bar.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

// `settings` has the new table's name, dtype, optimizer and `grow`.
nb::tuple Import(const Client& client, const TableSpec& settings, nb::handle call,
                 const std::string& tensor, std::optional<bool> header,
                 std::optional<bool> has_words, bool words_are_ids, int64_t reserved_rows,
                 bool replace, nb::callable show) {
  ProgressBar bar(std::move(show));
  const FileCall where(call);
  std::string joined;
  std::vector<size_t> ends;
  const auto keep = [&](std::string_view word) {
    ends.push_back(joined.append(word).size());
    return absl::OkStatus();
  };
  const ImportOptions options{
      tensor,    reserved_rows, settings.dtype, settings.optimizer, settings.grow,
      replace,   keep,          bar.progress(), where.file_system,  header,
      has_words, words_are_ids};
  absl::StatusOr<Imported> imported;
  bar.Run(
      [&] { return (imported = client.ImportTable(settings.name, where.path, options)).status(); });
  nb::list words;
  for (size_t begin = 0; size_t end : ends) {
    PyObject* const word = PyUnicode_DecodeUTF8(
        joined.data() + begin, static_cast<Py_ssize_t>(end - begin), "surrogateescape");
    if (word == nullptr) throw nb::python_error();
    words.append(nb::steal(word));
    begin = end;
  }
  return nb::make_tuple(imported->table, imported->has_words ? nb::object(words) : nb::none(),
                        imported->warnings);
}

// `next()` gives some rows and their IDs, which may be none, and after the last rows None.
nb::tuple ImportBatches(const Client& client, const TableSpec& settings, int64_t rows, int64_t dim,
                        bool has_ids, nb::callable next, int64_t reserved_rows, bool replace,
                        nb::callable show) {
  ProgressBar bar(std::move(show));
  std::optional<std::pair<Array<const float>, Array<const int64_t>>> held;
  std::exception_ptr failure;
  const auto next_batch = [&]() -> absl::StatusOr<ImportSource::Batch> {
    EMBANK_RETURN_IF_ERROR(WithGil([&] {
      try {
        held = nb::cast<decltype(held)>(next());
        return absl::OkStatus();
      } catch (const nb::python_error&) {
        failure = std::current_exception();
        return absl::CancelledError("its source failed");
      }
    }));
    if (!held) return ImportSource::Batch{};
    return ImportSource::Batch{SpanOf(held->first), SpanOf(held->second)};
  };
  const ImportSource source{rows, dim, has_ids, next_batch};
  const ImportOptions options{.reserved_rows = reserved_rows,
                              .dtype = settings.dtype,
                              .optimizer = settings.optimizer,
                              .grow = settings.grow,
                              .replace = replace,
                              .progress = bar.progress()};
  absl::StatusOr<Imported> imported;
  bar.Run([&] {
    imported = client.ImportTable(settings.name, source, options);
    return failure ? absl::OkStatus() : imported.status();
  });
  if (failure) std::rethrow_exception(failure);
  return nb::make_tuple(imported->table, imported->warnings);
}

// The words stand end to end in `joined`, and `ends` says where each stops.
void Export(const Table& table, nb::handle call, const std::optional<std::string>& format,
            const nb::bytes& joined, const std::optional<Array<const int64_t>>& ends,
            int64_t reserved_rows, bool stored_only, DType dtype, nb::callable show) {
  ProgressBar bar(std::move(show));
  const FileCall where(call);
  ExportOptions options{.reserved_rows = reserved_rows,
                        .stored_only = stored_only,
                        .progress = bar.progress(),
                        .file_system = where.file_system,
                        .dtype = dtype};
  if (format) options.format = CallForValue([&] { return ParseFileFormat(*format); });
  if (ends) {
    options.next_word = [text = std::string_view(joined.c_str(), joined.size()),
                         rest = SpanOf(*ends), begin = int64_t{0}]() mutable {
      if (rest.empty()) return std::optional<std::string>();
      const std::string_view word = text.substr(begin, rest.front() - begin);
      begin = rest.front();
      rest.remove_prefix(1);
      return std::optional(std::string(word));
    };
  }
  bar.Run([&] { return table.Export(where.path, options); });
}

}  // namespace

void BindFiles(nb::module_& module) {
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  module.def("import_table", Import, any, any, any, any, optional, optional, any, any, any, any);
  module.def("import_batches", ImportBatches);
  module.def("export", Export, any, any, optional, any, optional, any, any, any, any);
}

}  // namespace embank::python
