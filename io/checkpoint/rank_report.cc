#include "io/checkpoint/rank_report.h"

#include <algorithm>
#include <map>
#include <utility>

#include <absl/strings/str_cat.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/base/json.h"

namespace embank::io {
namespace {

nlohmann::json PackFiles(const std::vector<SavedFile>& files) {
  nlohmann::json list = nlohmann::json::array();
  for (const SavedFile& file : files)
    list.push_back(nlohmann::json::array({file.name, file.bytes, file.checksum, file.rows}));
  return list;
}

std::vector<SavedFile> UnpackFiles(const nlohmann::json& list) {
  std::vector<SavedFile> files;
  for (const nlohmann::json& file : list) {
    files.push_back({file.at(0).get<std::string>(), CountOf(file.at(1)),
                     file.at(2).get<std::string>(), CountOf(file.at(3))});
  }
  return files;
}

absl::StatusOr<RankReport> ParseReport(const std::string& text) try {
  const auto entries = ParseJson<nlohmann::json>(text);
  RankReport report{entries.at("save").get<uint64_t>(), CountOf(entries.at("rank"))};
  for (const nlohmann::json& share : entries.at("shares")) {
    report.shares.push_back({share.at(0).get<std::string>(), share.at(1).get<bool>(),
                             CountOf(share.at(2)), UnpackFiles(share.at(3)),
                             UnpackFiles(share.at(4)), UnpackFiles(share.at(5))});
  }
  return report;
} catch (const std::bad_alloc&) {
  throw;
} catch (const std::exception& error) {
  return absl::InvalidArgumentError("a rank's list of files is malformed: " + Quote(error.what()));
}

absl::Status MergeShares(std::vector<WrittenShare> shares, SavedTable& table) {
  std::stable_sort(shares.begin(), shares.end(), [](const WrittenShare& a, const WrittenShare& b) {
    return a.first_row < b.first_row;
  });
  const bool consecutive = !table.spec.grow && !table.incremental;
  table.files.clear();
  table.ids.clear();
  table.removed.clear();
  int64_t rows = 0;
  bool adjoin = true;
  for (const WrittenShare& share : shares) {
    if (share.incremental != table.incremental)
      return absl::InvalidArgumentError("some ranks saved it whole, and others its changes");
    adjoin = adjoin && (share.files.empty() || share.first_row == rows);
    for (const SavedFile& file : share.files) rows += file.rows;
    table.files.insert(table.files.end(), share.files.begin(), share.files.end());
    table.ids.insert(table.ids.end(), share.ids.begin(), share.ids.end());
    table.removed.insert(table.removed.end(), share.removed.begin(), share.removed.end());
  }
  if (consecutive && (!adjoin || rows != table.spec.rows))
    return absl::InvalidArgumentError("the ranks' files do not hold each of its rows once");
  return absl::OkStatus();
}

}  // namespace

std::string ComposeReport(const RankReport& report) {
  nlohmann::json shares = nlohmann::json::array();
  for (const WrittenShare& share : report.shares) {
    shares.push_back(nlohmann::json::array({share.table, share.incremental, share.first_row,
                                            PackFiles(share.files), PackFiles(share.ids),
                                            PackFiles(share.removed)}));
  }
  const nlohmann::json entries = {
      {"save", report.save}, {"rank", report.rank}, {"shares", std::move(shares)}};
  return entries.dump();
}

absl::Status MergeReports(uint64_t save, const std::vector<std::string>& reports,
                          std::vector<SavedTable>& tables) {
  std::map<std::string, std::vector<WrittenShare>> shares;
  for (int64_t rank = 0; rank < std::ssize(reports); ++rank) {
    EMBANK_ASSIGN_OR_RETURN(RankReport report, ParseReport(reports[rank]));
    if (report.save != save || report.rank != rank) {
      return absl::InvalidArgumentError(
          absl::StrCat("the files given for rank ", rank, " are of another rank or another save"));
    }
    for (WrittenShare& share : report.shares) {
      std::vector<WrittenShare>& of_table = shares[share.table];
      of_table.push_back(std::move(share));
    }
  }
  for (SavedTable& table : tables) {
    EMBANK_RETURN_IF_ERROR(
        AboutTable(table.spec.name, MergeShares(std::move(shares[table.spec.name]), table)));
    shares.erase(table.spec.name);
  }
  if (shares.empty()) return absl::OkStatus();
  return AboutTable(shares.begin()->first,
                    absl::InvalidArgumentError("a rank saved it, but rank 0 did not"));
}

}  // namespace embank::io
