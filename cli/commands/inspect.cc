// `embank inspect`.
#include <iostream>
#include <string>

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>
#include <embank/files.h>

#include "cli/commands/commands.h"
#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "cli/commands/text_table.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"

namespace embank::cli {
namespace {

Json CheckpointAsJson(const CheckpointInfo& info, const InspectFlags& flags) {
  Json tables = Json::array();
  for (const CheckpointTable& table : info.tables) {
    tables.push_back({{"name", table.spec.name},
                      {"rows", table.spec.rows == kAnyKey ? Json() : Json(table.spec.rows)},
                      {"dim", table.spec.dim},
                      {"grow", table.spec.grow},
                      {"max_rows", table.spec.max_rows == 0 ? Json() : Json(table.spec.max_rows)},
                      {"dtype", ToString(table.spec.dtype)},
                      {"optimizer", ToString(table.spec.optimizer)},
                      {"step", table.step},
                      {"stored_rows", table.stored_rows},
                      {"written_rows", table.written_rows},
                      {"removed_rows", table.removed_rows},
                      {"bytes", table.bytes},
                      {"incremental", table.incremental}});
  }
  Json chain = Json::array();
  for (const CheckpointLink& link : info.chain) {
    chain.push_back(
        {{"path", link.path}, {"saved_at_ns", link.saved_at_ns}, {"bytes", link.bytes}});
  }
  return {{"path", flags.path}, {"version", info.version},         {"verified", flags.verify},
          {"tables", tables},   {"extra_bytes", info.extra_bytes}, {"chain", chain}};
}

std::string ContentsOf(const CheckpointTable& table) {
  if (!table.incremental) return "all rows";
  return absl::StrCat(table.written_rows, " written, ", table.removed_rows, " removed");
}

void PrintCheckpoint(const CheckpointInfo& info, const InspectFlags& flags) {
  TextTable tables = {
      {"TABLE", "ROWS", "STORED", "DIM", "DTYPE", "STEP", "SIZE", "HOLDS", "OPTIMIZER"}};
  for (const CheckpointTable& table : info.tables) {
    tables.push_back({table.spec.name, RowsToString(table.spec.rows),
                      absl::StrCat(table.stored_rows), absl::StrCat(table.spec.dim),
                      ToString(table.spec.dtype), absl::StrCat(table.step), Bytes(table.bytes),
                      ContentsOf(table), ToString(table.spec.optimizer)});
  }
  Print(tables, std::cout);

  TextTable chain = {{"CHAIN", "SAVED", "SIZE"}};
  for (const CheckpointLink& link : info.chain) {
    const absl::Time saved = absl::FromUnixNanos(link.saved_at_ns);
    chain.push_back({Quote(link.path), absl::FormatTime("%F %T", saved, absl::LocalTimeZone()),
                     Bytes(link.bytes)});
  }
  Print(chain, std::cout << '\n');
  PrintNotes(
      {absl::StrCat("format version ", info.version, ", ", Bytes(info.extra_bytes), " of extra; ",
                    flags.verify ? "every byte that a restore reads was checked"
                                 : "the rows were not read, as --verify would")});
}

}  // namespace

absl::StatusOr<int> Inspect(const InspectFlags& flags) {
  absl::StatusOr<CheckpointInfo> info;
  {
    LongJob job("checking");
    info = InspectCheckpoint(flags.path, {.verify = flags.verify, .progress = job.bar()});
  }
  EMBANK_RETURN_IF_ERROR(AsFailure(info.status()));
  flags.json ? PrintJson(CheckpointAsJson(*info, flags)) : PrintCheckpoint(*info, flags);
  return kDone;
}

}  // namespace embank::cli
