#include <set>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/client.h>

#include "client/connection/connection.h"
#include "client/files/progress_meter.h"
#include "client/files/records.h"
#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "io/checkpoint/directory.h"
#include "io/checkpoint/writer.h"

namespace embank {
namespace {

absl::StatusOr<std::vector<Table>> ChooseTables(const Client& client, const SaveOptions& options) {
  if (!options.tables) return client.ListTables();
  std::vector<Table> tables;
  for (const std::string& name : std::set(options.tables->begin(), options.tables->end())) {
    EMBANK_ASSIGN_OR_RETURN(Table table, client.OpenTable(name));
    tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace

absl::Status Client::Save(const std::filesystem::path& directory,
                          const SaveOptions& options) const {
  if (options.keep_last.value_or(1) < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("keep_last must be at least 1, not ", *options.keep_last));
  }
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  connection_->WaitForBackgroundCalls();
  EMBANK_ASSIGN_OR_RETURN(const std::vector<Table> tables, ChooseTables(*this, options));
  // After every shard has restarted, a client that reconnects finds an empty cluster.
  if (tables.empty() && !options.tables) {
    return absl::FailedPreconditionError(
        "the cluster has no tables, so nothing was saved; to save only `extra`, give an empty list "
        "of tables");
  }
  int64_t bytes = 0;
  for (const Table& table : tables) bytes += table.stored_rows() * RecordBytes(table.spec());
  internal::ProgressMeter meter(options.progress, bytes);

  return CatchExhaustion("the client", [&] {
    std::vector<io::RecordSource> sources;
    for (const Table& table : tables) {
      const auto fill = [&, place = internal::ScanPlace()](io::RowBlock& block) mutable {
        EMBANK_RETURN_IF_ERROR(AboutTable(
            table.name(),
            internal::ReadBlock(*router, *internal::TableAccess::StateOf(table), place, block)));
        return meter.Advance(static_cast<int64_t>(block.rows) * RecordBytes(table.spec()));
      };
      const auto step = [&]() -> absl::StatusOr<int64_t> {
        EMBANK_RETURN_IF_ERROR(table.Refresh());
        return table.step();
      };
      sources.push_back(
          {table.spec(), internal::TableAccess::StateOf(table)->entry.id, fill, step});
    }
    EMBANK_ASSIGN_OR_RETURN(const io::Manifest manifest,
                            io::WriteCheckpoint(directory, sources, options.extra, addresses()));
    if (!options.keep_last) return absl::OkStatus();
    return About("the checkpoint was saved, but older ones were not removed",
                 io::Prune(directory, manifest, *options.keep_last));
  });
}

}  // namespace embank
