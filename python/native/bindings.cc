#include "python/native/bindings.h"

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace python = embank::python;
  // Daemon threads and forked children end with handles alive, which is no fault.
  nanobind::set_leak_warnings(false);
  module.attr("version") = EMBANK_VERSION;
  python::BindSpecs(module);
  auto client = python::BindClient(module);
  python::BindRows(module, client);
  python::BindCheckpoints(module);
  python::BindFiles(module);
  python::BindSums(module);
  python::BindFeatures(module);
  python::BindGradients(module);
  python::BindStoredRows(module);
  python::BindCopies(module);
  python::BindQueries(module);
  python::BindJagged(module);
}
