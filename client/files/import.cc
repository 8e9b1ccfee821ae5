#include <algorithm>
#include <numeric>
#include <utility>

#include <absl/functional/function_ref.h>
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
#include "io/vectors/source_reader.h"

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
      return refuse("the rows have IDs of their own, so none can be reserved");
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

using OpenReader = absl::FunctionRef<absl::StatusOr<std::unique_ptr<io::MatrixReader>>()>;

absl::StatusOr<Imported> ImportRows(Connection& connection, const std::string& name,
                                    OpenReader open, const ImportOptions& options) {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection.router());
  EMBANK_RETURN_IF_ERROR(ValidateTableName(name));
  std::optional<Imported> imported;
  EMBANK_RETURN_IF_ERROR(CatchExhaustion("the client", [&] {
    EMBANK_ASSIGN_OR_RETURN(const auto reader, open());
    EMBANK_ASSIGN_OR_RETURN(TableSpec spec, SpecFor(name, reader->shape(), options));
    const TableEntry entry{RandomId(), std::move(spec), true};
    EMBANK_RETURN_IF_ERROR(CreateEntry(*router, entry, {.replace = options.replace}));
    Staging staging(*router, entry);
    const int64_t stored_rows = entry.spec.grow ? reader->shape().rows : entry.spec.rows;
    const Table table = connection.Adopt(*router, {.entry = entry, .stored_rows = stored_rows});
    EMBANK_RETURN_IF_ERROR(Upload(*reader, table, options));
    EMBANK_ASSIGN_OR_RETURN(std::vector<std::string> warnings, reader->Finish());
    imported.emplace(Imported{table, reader->shape().has_words, std::move(warnings)});
    return staging.Commit(options.replace);
  }));
  return *std::move(imported);  // NOLINT(bugprone-unchecked-optional-access)
}

}  // namespace
}  // namespace internal

absl::StatusOr<Imported> Client::ImportTable(const std::string& name,
                                             const std::filesystem::path& path,
                                             const ImportOptions& options) const {
  const auto open = [&] {
    return io::OpenMatrix(
        options.file_system, path,
        {options.tensor, options.header, options.has_words, options.words_are_ids});
  };
  return internal::ImportRows(*connection_, name, open, options);
}

absl::StatusOr<Imported> Client::ImportTable(const std::string& name, const ImportSource& source,
                                             const ImportOptions& options) const {
  const auto open = [&] { return io::OpenSource(source, name); };
  return internal::ImportRows(*connection_, name, open, options);
}

}  // namespace embank
