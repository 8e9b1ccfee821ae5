#include <iostream>

#include <embank/client.h>

#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "cli/flags/table_flags.h"
#include "cli/serving/serving.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/spec.h"

namespace embank::cli {

absl::StatusOr<int> Copy(const CopyFlags& flags) {
  CopyOptions options{.replace = flags.replace};
  if (flags.rows != 0) options.rows = flags.rows;
  if (flags.max_rows != 0) options.max_rows = flags.max_rows;
  if (!flags.dtype.empty()) {
    EMBANK_ASSIGN_OR_RETURN(options.dtype, ParseDType(flags.dtype));
  }
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  EMBANK_ASSIGN_OR_RETURN(const Table table, client.OpenTable(flags.table));
  EMBANK_ASSIGN_OR_RETURN(
      options.optimizer,
      ChooseOptimizer(flags.optimizer, options.dtype.value_or(table.spec().dtype), flags.lr,
                      table.spec().optimizer));
  EMBANK_ASSIGN_OR_RETURN(const Client to,
                          flags.to.cluster.empty() ? client : Connect(flags.target()));
  options.to = &to;
  absl::StatusOr<Table> copy;
  {
    LongJob job("copying");
    options.progress = job.bar();
    copy = table.Copy(flags.name.empty() ? flags.table : flags.name, options);
  }
  EMBANK_RETURN_IF_ERROR(AsFailure(copy.status()));
  const std::string dtype = ToString(copy->spec().dtype);
  if (flags.json) {
    PrintJson({{"table", copy->name()}, {"dtype", dtype}, {"step", copy->step()}});
  } else {
    std::cout << "copied table " << Quote(flags.table) << " to " << Quote(copy->name()) << ", in "
              << dtype << " under " << ToString(copy->spec().optimizer) << '\n';
  }
  return kDone;
}

}  // namespace embank::cli
