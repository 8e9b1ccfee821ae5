#include <cmath>
#include <iostream>
#include <vector>

#include <absl/strings/str_cat.h>
#include <embank/client.h>

#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "cli/commands/text_table.h"
#include "cli/serving/serving.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/vectors/open_matrix.h"

namespace embank::cli {
namespace {

absl::StatusOr<std::vector<float>> ReadQueries(const NearestFlags& flags, const Table& table) {
  std::vector<float> queries(flags.ids.size() * table.dim());
  if (!flags.ids.empty()) {
    EMBANK_RETURN_IF_ERROR(table.Lookup(flags.ids, absl::MakeSpan(queries)));
    return queries;
  }
  EMBANK_ASSIGN_OR_RETURN(const auto reader,
                          io::OpenMatrix(nullptr, flags.queries_file, {.likely_dim = table.dim()}));
  const io::MatrixShape& shape = reader->shape();
  if (shape.dim != table.dim()) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(flags.queries_file), " has dim ",
                                                   shape.dim, ", and the table has ", table.dim()));
  }
  if (shape.rows > kMaxNearestResults / flags.k)
    return absl::InvalidArgumentError(
        absl::StrCat("one search returns at most ", kMaxNearestResults, " rows"));
  for (io::Vectors some; std::ssize(queries) < shape.rows * shape.dim;) {
    EMBANK_RETURN_IF_ERROR(
        reader->Read(std::min<int64_t>(shape.rows - std::ssize(queries) / shape.dim, 1024), some));
    queries.insert(queries.end(), some.values.begin(), some.values.end());
  }
  EMBANK_RETURN_IF_ERROR(reader->Finish().status());
  return queries;
}

}  // namespace

absl::StatusOr<int> Nearest(const NearestFlags& flags) {
  if (flags.ids.empty() && flags.queries_file.empty())
    return absl::InvalidArgumentError("give --id or --queries");
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  EMBANK_ASSIGN_OR_RETURN(const Table table, client.OpenTable(flags.table));
  const absl::StatusOr<std::vector<float>> queries = ReadQueries(flags, table);
  EMBANK_RETURN_IF_ERROR(AsFailure(queries.status()));
  NearestOptions options{flags.metric == "dot" ? Metric::kDot : Metric::kCosine};
  for (const int64_t id : flags.ids) options.exclude.push_back({id});
  const absl::StatusOr<Neighbours> found = table.Nearest(*queries, flags.k, options);
  EMBANK_RETURN_IF_ERROR(AsFailure(found.status()));

  Json report = Json::array();
  TextTable text = {{"QUERY", "ID", "SCORE"}};
  for (size_t q = 0; q < found->ids.size() / flags.k; ++q) {
    const int64_t query = flags.ids.empty() ? static_cast<int64_t>(q) : flags.ids[q];
    Json own = {{"query", query}, {"ids", Json::array()}, {"scores", Json::array()}};
    for (size_t i = q * flags.k; i < (q + 1) * flags.k && std::isfinite(found->scores[i]); ++i) {
      own["ids"].push_back(found->ids[i]);
      own["scores"].push_back(found->scores[i]);
      text.push_back(
          {absl::StrCat(query), absl::StrCat(found->ids[i]), absl::StrCat(found->scores[i])});
    }
    report.push_back(std::move(own));
  }
  flags.json ? PrintJson(report) : Print(text, std::cout);
  return kDone;
}

}  // namespace embank::cli
