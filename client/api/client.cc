#include <cstdlib>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/client.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/connection/items.h"
#include "common/base/address.h"
#include "common/base/status_macros.h"
#include "common/net/network.h"

namespace embank {

namespace {

wire::Transports TransportsOf(Transport transport) {
  if (transport == Transport::kAuto) return wire::Transports::kFastest;
  return transport == Transport::kTcp ? wire::Transports::kTcp : wire::Transports::kGrpc;
}

}  // namespace

using internal::AllArguments;

Client::Client(std::shared_ptr<internal::Connection> connection)
    : connection_(std::move(connection)) {}

absl::StatusOr<Client> Client::Connect(const std::vector<std::string>& addresses,
                                       ClientOptions options) {
  if (options.timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("the timeout must be above zero, not " +
                                      absl::FormatDuration(options.timeout));
  }
  EMBANK_ASSIGN_OR_RETURN(wire::SharedSecurity security, wire::Resolve(options.credentials));
  const wire::SharedNetwork network =
      wire::MakeNetwork(std::move(security), TransportsOf(options.transport));
  EMBANK_ASSIGN_OR_RETURN(auto connection,
                          internal::Connection::Open(addresses, std::move(options), network));
  return Client(std::move(connection));
}

absl::StatusOr<Client> Client::ConnectFromEnvironment(ClientOptions options) {
  const char* list = std::getenv(kClusterVariable);
  if (list == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        kClusterVariable,
        " is not set; set it to the shards' addresses, or run this under `embank local`"));
  }
  return Connect(SplitAddresses(list), std::move(options));
}

std::vector<std::string> Client::addresses() const {
  const auto router = connection_->router();
  return router.ok() ? (*router)->cluster()->addresses() : std::vector<std::string>();
}

std::vector<std::string> Client::transports() const {
  std::vector<std::string> transports;
  if (const auto router = connection_->router(); router.ok()) {
    const auto cluster = (*router)->cluster();
    // Only a call tells whether a shard has TCP.
    internal::Endpoints unsure = cluster->endpoints;
    std::erase_if(unsure, [&](const auto& endpoint) {
      return connection_->options().transport != Transport::kAuto || endpoint->OpenShortcut();
    });
    internal::Probe(unsure, std::min(cluster->timeout, absl::Seconds(1)));
    for (const auto& endpoint : cluster->endpoints) {
      transports.emplace_back(endpoint->FastestTransport());
    }
  }
  return transports;
}

absl::StatusOr<Table> Client::CreateTable(const TableSpec& spec, CreateOptions options) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  EMBANK_ASSIGN_OR_RETURN(const TableReport table, internal::CreateTable(*router, spec, options));
  return connection_->Adopt(*router, table);
}

absl::StatusOr<Table> Client::OpenTable(const std::string& name) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  EMBANK_ASSIGN_OR_RETURN(const TableReport table, internal::FindTable(*router, name));
  return connection_->Adopt(*router, table);
}

absl::StatusOr<std::vector<Table>> Client::ListTables() const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  EMBANK_ASSIGN_OR_RETURN(const std::vector<TableReport> reports, internal::ListTables(*router));
  std::vector<Table> tables;
  tables.reserve(reports.size());
  for (const TableReport& report : reports) tables.push_back(connection_->Adopt(*router, report));
  return tables;
}

absl::Status Client::DropTable(const std::string& name) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  return internal::DropTable(*router, name);
}

std::shared_ptr<float> Client::AllocateOutput(size_t floats) const {
  if (floats > PTRDIFF_MAX / sizeof(float)) throw std::bad_alloc();
  const Buffer buffer = connection_->AllocateOutput(floats * sizeof(float));
  return {buffer, reinterpret_cast<float*>(buffer.get())};
}

absl::Status Client::LookupMany(absl::Span<const LookupItem> items) const {
  EMBANK_ASSIGN_OR_RETURN(const auto lookups, AllArguments(*connection_, items));
  return connection_->Lookup(lookups);
}

Pending Client::LookupManyAsync(absl::Span<const LookupItem> items) const {
  return connection_->LookupAsync(AllArguments(*connection_, items));
}

Pending Client::PrefetchMany(absl::Span<const LookupItem> items) const {
  return connection_->Prefetch(AllArguments(*connection_, items));
}

absl::Status Client::UpdateMany(absl::Span<const UpdateItem> items) const {
  EMBANK_ASSIGN_OR_RETURN(const auto writes, AllArguments(*connection_, items));
  return connection_->Write(writes, Merge::kSum);
}

Pending Client::UpdateManyAsync(absl::Span<const UpdateItem> items) const {
  return connection_->WriteAsync(AllArguments(*connection_, items), Merge::kSum);
}

absl::Status Client::WaitForWrites() const { return connection_->WaitForTurn(); }

// With every member asked, one that restarted cannot be mistaken for a cluster waiting to form.
absl::Status Client::Reconnect() const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  return connection_->Join(router->Refresh()->addresses());
}

void Client::Close() const { connection_->Close(); }

}  // namespace embank
