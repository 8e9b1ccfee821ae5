// The flags of the commands in cli/serving/.
#pragma once

#include <CLI/CLI.hpp>
#include <embank/queries.h>

#include "cli/options/shared.h"
#include "cli/serving/serving.h"
#include "common/model/declarations.h"

namespace embank::cli {

// Returns --to.
inline CLI::Option* AddTarget(CLI::App& app, TargetFlags& flags) {
  AddJobFlags(app, flags);
  CLI::Option* to = app.add_option("--to", flags.to.cluster, "The other cluster's shards")
                        ->type_name("HOST:PORT,...");
  app.add_option("--to-tls-ca", flags.to.credentials.tls_ca,
                 "As --tls-ca, for them (default: none)")
      ->type_name("FILE")
      ->check(LocalPath())
      ->needs(to);
  app.add_option("--to-token-file", flags.to.credentials.token_file,
                 "As --token-file, for them (default: none)")
      ->type_name("FILE")
      ->check(LocalPath())
      ->needs(to);
  app.add_option("--dtype", flags.dtype, StoredTypeNames() + " (default: the table's)");
  return to;
}

inline CLI::App* AddCopy(CLI::App& app, CopyFlags& flags) {
  CLI::App* copy = app.add_subcommand("copy", "Make a table from a snapshot of another");
  copy->add_option("--table", flags.table, "The table to copy")->required()->type_name("NAME");
  copy->add_option("--name", flags.name, "The copy's (default: the same)")->type_name("NAME");
  AddTarget(*copy, flags);
  AddCount(*copy, "--rows", flags.rows, "More rows than the table has");
  AddCount(*copy, "--max-rows", flags.max_rows, "Another bound for a table that grows");
  copy->add_option(
      "--optimizer", flags.optimizer,
      OptimizerFlagNames() + "\n(default: the table's, or frozen if the dtype needs it)");
  copy->add_option("--lr", flags.lr, "Its learning rate");
  copy->add_flag("--replace", flags.replace, "Drop a table of that name, once the copy is whole");
  return copy->footer("Example:\n  embank copy --table items --name small --dtype int8");
}

inline CLI::App* AddMirror(CLI::App& app, MirrorFlags& flags) {
  CLI::App* mirror = app.add_subcommand("mirror", "Keep frozen copies fresh in another cluster");
  AddRepeated(*mirror, "--table", flags.tables, "May be repeated")->required()->type_name("NAME");
  AddTarget(*mirror, flags)->required();
  CLI::Option* every =
      mirror
          ->add_option("--every", flags.every,
                       "Go on syncing this often, such as 1s or 5m (default: once)")
          ->type_name("TIME");
  mirror
      ->add_option("--metrics-listen", flags.metrics_listen,
                   "Serve /metrics, /healthz and /readyz here, over plain HTTP")
      ->type_name("HOST:PORT")
      ->needs(every);
  return mirror->footer(
      "Example:\n  embank mirror --table items --cluster ps0:7070 --to serve0:7070 --dtype int8 "
      "--every 1s");
}

inline CLI::App* AddNearest(CLI::App& app, NearestFlags& flags) {
  CLI::App* nearest = app.add_subcommand("nearest", "Find the rows that score highest");
  nearest->add_option("--table", flags.table, "The table")->required()->type_name("NAME");
  CLI::Option* ids =
      nearest
          ->add_option("--id", flags.ids, "Each of these rows is a query, and does not find itself")
          ->type_name("ID");
  AddFile(*nearest, "--queries", flags.queries_file,
          "Or each row of this file, as `import` reads it")
      ->excludes(ids);
  AddCount(*nearest, "-k", flags.k, "How many for each query", kMaxNearest);
  nearest->add_option("--metric", flags.metric, "How rows are scored")
      ->check(CLI::IsMember({"dot", "cosine"}))
      ->capture_default_str();
  AddJobFlags(*nearest, flags);
  return nearest->footer("Example:\n  embank nearest --table words --id 17 -k 5 --metric cosine");
}

inline CLI::App* AddStats(CLI::App& app, StatsFlags& flags) {
  CLI::App* stats = app.add_subcommand("stats", "Show how a table's rows are faring");
  stats->add_option("--table", flags.table, "The table")->required()->type_name("NAME");
  AddJobFlags(*stats, flags);
  return stats->footer("Example:\n  embank stats --table items");
}

}  // namespace embank::cli
