#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <embank/client.h>

#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "cli/commands/text_table.h"
#include "cli/serving/serving.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank::cli {
namespace {

Json JsonOf(const std::vector<Bin>& bins) {
  Json all = Json::array();
  for (const Bin& bin : bins)
    all.push_back({{"low", bin.low}, {"high", bin.high}, {"rows", bin.rows}});
  return all;
}

Json JsonOf(const TableStats& stats) {
  Json norms;
  if (const std::optional<NormStats>& own = stats.norms) {
    norms = {{"min", own->min}, {"median", own->median}, {"mean", own->mean},
             {"p99", own->p99}, {"max", own->max},       {"histogram", JsonOf(own->histogram)}};
  }
  Json largest = Json::array();
  for (const RowNorm& row : stats.largest) largest.push_back({{"id", row.id}, {"norm", row.norm}});
  return {{"step", stats.step},
          {"stored_rows", stats.stored_rows},
          {"changed_rows", stats.changed_rows},
          {"trained_rows", stats.trained_rows},
          {"non_finite_rows", stats.non_finite_rows},
          {"non_finite_ids", stats.non_finite_ids},
          {"norms", norms},
          {"largest", largest},
          {"ages", JsonOf(stats.ages)}};
}

void DrawHistogram(const char* heading, const std::vector<Bin>& bins, int digits) {
  constexpr int64_t kWidth = 40;
  if (bins.empty()) return;
  const int64_t most = std::ranges::max(bins, {}, &Bin::rows).rows;
  TextTable table = {{heading, "BELOW", "ROWS", ""}};
  for (const auto& [low, high, rows] : bins) {
    table.push_back({absl::StrFormat("%.*g", digits, low),
                     high == 0 ? "-" : absl::StrFormat("%.*g", digits, high), absl::StrCat(rows),
                     std::string((rows * kWidth + most - 1) / most, '#')});
  }
  std::cout << '\n';
  Print(table, std::cout);
}

void DrawStats(const std::string& name, const TableStats& stats) {
  const auto share = [&](int64_t rows) {
    const auto all = static_cast<double>(std::max<int64_t>(stats.stored_rows, 1));
    return absl::StrFormat("%d (%.1f%%)", rows, 100 * static_cast<double>(rows) / all);
  };
  std::string non_finite = absl::StrCat(stats.non_finite_rows);
  if (stats.non_finite_rows > 0)
    absl::StrAppend(&non_finite, ", such as the IDs ", absl::StrJoin(stats.non_finite_ids, ", "));
  TextTable table = {{"table", Quote(name)},
                     {"step", absl::StrCat(stats.step)},
                     {"stored rows", absl::StrCat(stats.stored_rows)},
                     {"trained", share(stats.trained_rows)},
                     {"changed", share(stats.changed_rows)},
                     {"not finite", non_finite}};
  if (const std::optional<NormStats>& norms = stats.norms) {
    table.push_back(
        {"norms", absl::StrFormat("min %.3g, median %.3g, mean %.3g, p99 %.3g, max %.3g",
                                  norms->min, norms->median, norms->mean, norms->p99, norms->max)});
  }
  Print(table, std::cout);
  if (stats.norms) DrawHistogram("NORM FROM", stats.norms->histogram, 3);
  DrawHistogram("STEPS IDLE", stats.ages, 10);
  if (stats.largest.empty()) return;
  table = {{"LARGEST ID", "NORM"}};
  for (const RowNorm& row : stats.largest)
    table.push_back({absl::StrCat(row.id), absl::StrCat(row.norm)});
  std::cout << '\n';
  Print(table, std::cout);
}

}  // namespace

absl::StatusOr<int> PrintStats(const StatsFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  EMBANK_ASSIGN_OR_RETURN(const Table table, client.OpenTable(flags.table));
  EMBANK_ASSIGN_OR_RETURN(const TableStats stats, table.Stats());
  flags.json ? PrintJson(JsonOf(stats)) : DrawStats(flags.table, stats);
  return kDone;
}

}  // namespace embank::cli
