// Saving, restoring and inspecting checkpoints. Each `call` is a FileCall of the Python package.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <any>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "python/native/background_call.h"
#include "python/native/bindings.h"
#include "python/native/callbacks.h"
#include "python/native/progress_bar.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

using TableNames = std::optional<std::vector<std::string>>;

// The fields of a TableChoice.
using ChoiceTuple = std::tuple<std::string, std::string, std::optional<TableSpec>>;

SaveOptions ToSaveOptions(const FileCall& where, const nb::bytes& extra, const TableNames& tables,
                          std::optional<int64_t> keep_last, bool incremental) {
  return {.extra = {extra.c_str(), extra.size()},
          .tables = tables,
          .keep_last = keep_last,
          .incremental = incremental,
          .parallel = where.parallel,
          .file_system = where.file_system};
}

void Save(const Client& client, nb::handle call, const nb::bytes& extra, const TableNames& tables,
          std::optional<int64_t> keep_last, bool incremental, nb::callable show) {
  ProgressBar bar(std::move(show));
  const FileCall where(call);
  SaveOptions options = ToSaveOptions(where, extra, tables, keep_last, incremental);
  options.progress = bar.progress();
  bar.Run([&] { return client.Save(where.path, options); });
}

BackgroundCall StartSave(const Client& client, nb::handle call, const nb::bytes& extra,
                         const TableNames& tables, std::optional<int64_t> keep_last,
                         bool incremental) {
  const FileCall where(call);
  const SaveOptions options = ToSaveOptions(where, extra, tables, keep_last, incremental);
  // Made first, so that after Ctrl-C it is this that waits, which lets go of the GIL.
  BackgroundCall save(Pending(), std::make_tuple(client, nb::borrow(call), extra));
  Call([&] {
    save.Start(client.SaveAsync(where.path, options));
    return absl::OkStatus();
  });
  return save;
}

// Returns the `extra` and the notes.
nb::tuple Restore(const Client& client, nb::handle call,
                  const std::optional<std::vector<ChoiceTuple>>& tables, bool weights_only,
                  bool lost_only, nb::callable show) {
  ProgressBar bar(std::move(show));
  const FileCall where(call);
  std::vector<std::string> notes;
  RestoreOptions options{.progress = bar.progress(),
                         .weights_only = weights_only,
                         .lost_only = lost_only,
                         .parallel = where.parallel,
                         .file_system = where.file_system,
                         .on_note = [&notes](const std::string& note) { notes.push_back(note); }};
  if (tables) {
    std::vector<TableChoice>& choices = options.tables.emplace();
    for (const auto& [saved, name, into] : *tables) choices.push_back({saved, name, into});
  }
  absl::StatusOr<std::string> extra;
  bar.Run([&] {
    absl::Status status = (extra = client.Restore(where.path, options)).status();
    for (const std::string& note : notes)
      status = WithNote(status, note);  // It may have dropped tables.
    return status;
  });
  return nb::make_tuple(ToBytes(*extra), ToList(notes));
}

// Returns the path or None, and the notes.
nb::tuple Latest(nb::handle call) {
  const FileCall where(call);
  std::vector<std::string> notes;
  const auto latest = CallForValue([&] {
    return LatestCheckpoint(where.path, where.file_system,
                            [&notes](const std::string& note) { notes.push_back(note); });
  });
  return nb::make_tuple(latest ? nb::object(ToBytes(latest->native())) : nb::none(), ToList(notes));
}

CheckpointInfo Inspect(nb::handle call, bool verify, nb::callable show) {
  ProgressBar bar(std::move(show));
  const FileCall where(call);
  const InspectOptions options{verify, bar.progress(), where.file_system};
  absl::StatusOr<CheckpointInfo> info;
  bar.Run([&] { return (info = InspectCheckpoint(where.path, options)).status(); });
  return *std::move(info);
}

nb::bytes Extra(nb::handle call) {
  const FileCall where(call);
  return ToBytes(CallForValue([&] { return ReadExtra(where.path, where.file_system); }));
}

}  // namespace

void BindCheckpoints(nb::module_& module) {
  nb::class_<CheckpointTable>(module, "CheckpointTable")
      .def_ro("spec", &CheckpointTable::spec)
      .def_ro("step", &CheckpointTable::step)
      .def_ro("stored_rows", &CheckpointTable::stored_rows)
      .def_ro("written_rows", &CheckpointTable::written_rows)
      .def_ro("removed_rows", &CheckpointTable::removed_rows)
      .def_ro("bytes", &CheckpointTable::bytes)
      .def_ro("incremental", &CheckpointTable::incremental);
  nb::class_<CheckpointLink>(module, "CheckpointLink")
      .def_prop_ro("path", [](const CheckpointLink& link) { return ToBytes(link.path); })
      .def_ro("saved_at_ns", &CheckpointLink::saved_at_ns)
      .def_ro("size", &CheckpointLink::bytes);
  nb::class_<CheckpointInfo>(module, "CheckpointInfo")
      .def_ro("version", &CheckpointInfo::version)
      .def_ro("tables", &CheckpointInfo::tables)
      .def_ro("extra_bytes", &CheckpointInfo::extra_bytes)
      .def_ro("chain", &CheckpointInfo::chain);

  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  module.def("save", Save, any, any, any, optional, optional, any, any);
  module.def("save_async", StartSave, any, any, any, optional, optional, any);
  module.def("restore", Restore, any, any, optional, any, any, any);
  module.def("latest_checkpoint", Latest);
  module.def("inspect_checkpoint", Inspect);
  module.def("read_extra", Extra);
  module.def("leak", [](nb::handle object) { object.inc_ref(); });
}

}  // namespace embank::python
