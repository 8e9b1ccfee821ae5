// Connecting, and the calls on the catalog and the layout.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <utility>
#include <vector>

#include <embank/client.h>

#include "python/native/bindings.h"
#include "python/native/progress_bar.h"
#include "python/native/waiting.h"

namespace embank::python {
namespace {

std::optional<std::string> Text(const std::optional<nb::bytes>& bytes) {
  return bytes ? std::optional(std::string(bytes->c_str(), bytes->size())) : std::nullopt;
}

Client Connect(const std::vector<std::string>& addresses, double timeout, bool pool_on_shards,
               Transport transport, DType wire_dtype, const std::optional<nb::bytes>& tls_ca,
               const std::optional<nb::bytes>& token, const std::optional<nb::bytes>& token_file) {
  const ClientOptions options{.timeout = absl::Seconds(timeout),
                              .pool_on_shards = pool_on_shards,
                              .transport = transport,
                              .wire_dtype = wire_dtype,
                              .credentials = {Text(tls_ca), Text(token), Text(token_file)}};
  return CallForValue([&] { return Client::Connect(addresses, options); });
}

Table CreateTable(const Client& client, const TableSpec& spec, bool exist_ok, bool replace) {
  return CallForValue(
      [&] { return client.CreateTable(spec, {.exist_ok = exist_ok, .replace = replace}); });
}

template <auto Change>
int64_t Reshard(const Client& client, const std::vector<std::string>& addresses,
                nb::callable show) {
  ProgressBar bar(std::move(show));
  absl::StatusOr<int64_t> moved;
  bar.Run([&] { return (moved = (client.*Change)(addresses, {bar.progress()})).status(); });
  return *moved;
}

}  // namespace

nb::class_<Client> BindClient(nb::module_& module) {
  nb::enum_<Transport>(module, "Transport")
      .value("auto", Transport::kAuto)
      .value("tcp", Transport::kTcp)
      .value("grpc", Transport::kGrpc);
  module.def("connect", Connect, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg().none());
  nb::class_<Table>(module, "Table")
      .def_prop_ro("id", &Table::id)
      .def_prop_ro("spec", &Table::spec, nb::rv_policy::copy)
      .def_prop_ro("step", &Table::step)
      .def_prop_ro("was_restored", &Table::was_restored)
      .def_prop_ro("stored_rows", &Table::stored_rows)
      .def("refresh", [](const Table& table) { Call([&] { return table.Refresh(); }); });
  return nb::class_<Client>(module, "Client")
      .def_prop_ro("addresses", &Client::addresses)
      .def_prop_ro("transports",
                   [](const Client& client) {
                     return CallForValue([&] {
                       return absl::StatusOr<std::vector<std::string>>(client.transports());
                     });
                   })
      .def("create_table", CreateTable)
      .def("open_table",
           [](const Client& client, const std::string& name) {
             return CallForValue([&] { return client.OpenTable(name); });
           })
      .def("list_tables",
           [](const Client& client) { return CallForValue([&] { return client.ListTables(); }); })
      .def("drop_table",
           [](const Client& client, const std::string& name) {
             Call([&] { return client.DropTable(name); });
           })
      .def("add_shards", Reshard<&Client::AddShards>)
      .def("remove_shards", Reshard<&Client::RemoveShards>)
      .def("reconnect", [](const Client& client) { Call([&] { return client.Reconnect(); }); })
      .def("close", [](const Client& client) { WithoutGil([&] { client.Close(); }); });
}

}  // namespace embank::python
