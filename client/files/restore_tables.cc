#include "client/files/restore_tables.h"

#include <algorithm>
#include <cstring>
#include <string>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/declarations.h"
#include "common/model/partitioner.h"
#include "common/model/row_shares.h"
#include "common/model/spec.h"
#include "common/rows/bfloat16.h"

namespace embank::internal {
namespace {

absl::Status NotInCheckpoint(const std::string& name, const io::Manifest& manifest) {
  const auto quote = [&](size_t i) { return Quote(manifest.tables[i].spec.name); };
  return absl::InvalidArgumentError(
      absl::StrCat("the checkpoint has no table ", Quote(name), "; it has ",
                   manifest.tables.empty() ? "none" : ListSome(manifest.tables.size(), quote)));
}

absl::StatusOr<TableSpec> SpecOf(const TableChoice& choice, const TableSpec& saved,
                                 bool weights_only) {
  TableSpec spec = choice.into.value_or(saved);
  spec.name = choice.name.empty() ? choice.saved : choice.name;
  EMBANK_ASSIGN_OR_RETURN(spec, ResolveSpec(spec));
  EMBANK_RETURN_IF_ERROR(CheckTakes(spec, saved, weights_only));
  return spec;
}

}  // namespace

int64_t RestoredTable::RowsIn(uint32_t partition, uint32_t partitions) const {
  if (!spec.grow) return Partitioner(partitions).RowsIn(partition, spec.rows);
  return counted.empty() ? 0
                         : std::min(counted[partition], RowShares(spec, partitions).Of(partition));
}

int64_t RestoredTable::StoredRows() const {
  if (!spec.grow) return spec.rows;
  int64_t rows = 0;
  for (uint32_t partition = 0; partition < counted.size(); ++partition)
    rows += RowsIn(partition, counted.size());
  return rows;
}

absl::Status CheckTakes(const TableSpec& into, const TableSpec& saved, bool weights_only) {
  const auto refuse = [&](const std::string& own, const std::string& theirs,
                          const char* advice = "") {
    return absl::InvalidArgumentError(absl::StrCat("table ", Quote(into.name), " has ", own,
                                                   ", but the checkpoint's table ",
                                                   Quote(saved.name), " has ", theirs, advice));
  };
  const auto growth = [](const TableSpec& spec) { return spec.grow ? "grow set" : "grow unset"; };
  constexpr char kAdvice[] = "; with weights_only they may differ";
  if (into.dim != saved.dim)
    return refuse(absl::StrCat("dim ", into.dim), absl::StrCat("dim ", saved.dim));
  if (into.grow != saved.grow) return refuse(growth(into), growth(saved));
  if (into.rows != kAnyKey && (saved.rows == kAnyKey || into.rows < saved.rows))
    return refuse("rows=" + RowsToString(into.rows), "rows=" + RowsToString(saved.rows));
  if (weights_only) return absl::OkStatus();
  if (into.dtype != saved.dtype)
    return refuse(ToString(into.dtype), ToString(saved.dtype), kAdvice);
  if (into.optimizer.index() != saved.optimizer.index())
    return refuse(ToString(into.optimizer), ToString(saved.optimizer), kAdvice);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<RestoredTable>> ChooseRestoredTables(const io::Manifest& manifest,
                                                                const RestoreOptions& options) {
  if (options.weights_only && options.lost_only) {
    return absl::InvalidArgumentError(
        "lost_only keeps the other rows' optimizer state, so it does not go with weights_only");
  }
  absl::flat_hash_map<std::string, const io::SavedTable*> by_name;
  std::vector<TableChoice> all;
  for (const io::SavedTable& table : manifest.tables) {
    by_name[table.spec.name] = &table;
    all.push_back({table.spec.name});
  }
  std::vector<RestoredTable> tables;
  absl::flat_hash_set<std::string> names;
  for (const TableChoice& choice : options.tables ? *options.tables : all) {
    const io::SavedTable* const saved = by_name[choice.saved];
    if (saved == nullptr) return NotInCheckpoint(choice.saved, manifest);
    EMBANK_ASSIGN_OR_RETURN(TableSpec spec, SpecOf(choice, saved->spec, options.weights_only));
    if (!names.insert(spec.name).second)
      return absl::InvalidArgumentError("table " + Quote(spec.name) + " would be restored twice");
    tables.push_back({saved, std::move(spec), options.weights_only ? 0 : saved->step});
  }
  return tables;
}

}  // namespace embank::internal
