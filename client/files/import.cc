#include <algorithm>
#include <numeric>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/client.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/files/progress_meter.h"
#include "client/files/records.h"
#include "client/files/staging.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/rows/dedup.h"
#include "common/rows/record_converter.h"
#include "io/vectors/open_matrix.h"

namespace embank {
namespace internal {
namespace {

constexpr int64_t kBatchBytes = int64_t{4} << 20;

absl::StatusOr<TableSpec> SpecFor(const std::string& name, const io::MatrixShape& shape,
                                  const ImportOptions& options) {
  const auto refuse = [&](const std::string& problem) {
    return AboutTable(name, absl::InvalidArgumentError(problem));
  };
  TableSpec spec{name,        kAnyKey,           shape.dim, options.dtype,
                 Constant{0}, options.optimizer, {},        options.grow};
  if (shape.has_ids) {
    if (options.reserved_rows != 0)
      return refuse("the file's rows have IDs of their own, so none can be reserved");
  } else if (options.reserved_rows < 0 ||
             __builtin_add_overflow(shape.rows, options.reserved_rows, &spec.rows)) {
    return refuse(absl::StrCat("it cannot have ", options.reserved_rows, " reserved rows"));
  }
  return ResolveSpec(spec);
}

// Writes the file's own bytes, which are of the table's type.
absl::Status WriteAsStored(const Table& table, const io::Vectors& vectors) {
  Connection& connection = *TableAccess::ConnectionOf(table);
  TableState& state = *TableAccess::StateOf(table);
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection.RouterOf(state));
  // As in an assignment, the last of an ID's rows counts.
  const Deduped distinct = Dedup(vectors.ids);
  std::vector<const std::byte*> rows(distinct.ids.size());
  for (size_t i = 0; i < vectors.ids.size(); ++i)
    rows[distinct.inverse[i]] = &vectors.stored[i * WeightBytes(table.spec())];
  RecordConverter converter(table.spec(), table.spec(), {});
  EMBANK_ASSIGN_OR_RETURN(const InRows records, converter.Convert(distinct.ids, rows));
  return RecordWriter(*router, state.entry, {}, connection.writers()).Write(distinct.ids, records);
}

absl::Status Upload(io::MatrixReader& reader, const Table& table, const ImportOptions& options) {
  const io::MatrixShape& shape = reader.shape();
  const int64_t batch = kBatchBytes / (shape.dim * int64_t{sizeof(float)} + 64);
  ProgressMeter meter(options.progress, shape.rows);
  io::Vectors vectors;
  for (int64_t first = 0, count = 0; first < shape.rows; first += count) {
    EMBANK_RETURN_IF_ERROR(reader.Read(std::min(batch, shape.rows - first), vectors));
    count = std::ssize(vectors.values) / shape.dim;
    if (!shape.has_ids) {
      vectors.ids.resize(count);
      std::iota(vectors.ids.begin(), vectors.ids.end(), options.reserved_rows + first);
    }
    // The table is dropped after a failure, so nothing of the write stays.
    const absl::Status assigned = !vectors.stored.empty() && shape.dtype == options.dtype
                                      ? WriteAsStored(table, vectors)
                                      : table.Assign(vectors.ids, vectors.values);
    if (!assigned.ok()) return {assigned.code(), CauseOf(assigned)};
    for (size_t i = 0; options.on_word && i < vectors.words.size(); ++i)
      EMBANK_RETURN_IF_ERROR(options.on_word(vectors.words[i]));
    EMBANK_RETURN_IF_ERROR(meter.Advance(count));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace internal

absl::StatusOr<Imported> Client::ImportTable(const std::string& name,
                                             const std::filesystem::path& path,
                                             const ImportOptions& options) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  EMBANK_RETURN_IF_ERROR(ValidateTableName(name));
  std::optional<Imported> imported;
  EMBANK_RETURN_IF_ERROR(CatchExhaustion("the client", [&] {
    EMBANK_ASSIGN_OR_RETURN(const auto reader,
                            io::OpenMatrix(options.file_system, path, options.tensor));
    EMBANK_ASSIGN_OR_RETURN(TableSpec spec, internal::SpecFor(name, reader->shape(), options));
    const TableEntry entry{RandomId(), std::move(spec), true};
    EMBANK_RETURN_IF_ERROR(internal::CreateEntry(*router, entry, {.replace = options.replace}));
    internal::Staging staging(*router, entry);
    const int64_t stored_rows = entry.spec.grow ? reader->shape().rows : entry.spec.rows;
    const Table table = connection_->Adopt(*router, {.entry = entry, .stored_rows = stored_rows});
    EMBANK_RETURN_IF_ERROR(internal::Upload(*reader, table, options));
    EMBANK_ASSIGN_OR_RETURN(std::vector<std::string> warnings, reader->Finish());
    imported.emplace(Imported{table, reader->shape().has_words, std::move(warnings)});
    return staging.Commit(options.replace);
  }));
  return *std::move(imported);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace embank
