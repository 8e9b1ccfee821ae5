#include <embank/table.h>

#include "client/connection/connection.h"
#include "client/queries/sweep_calls.h"
#include "common/base/exhaustion.h"
#include "common/base/text.h"
#include "common/wire/methods.h"
#include "common/wire/tallies.h"

namespace embank {

absl::StatusOr<TableStats> Table::Stats() const {
  constexpr double kCostInQueries = 256;
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->RouterOf(*state_));
  EMBANK_RETURN_IF_ERROR(Refresh());
  v1::StatsRequest request;
  request.set_step(step());
  TableStats stats;
  EMBANK_RETURN_IF_ERROR(
      AboutTable(name(), CatchExhaustion("the client", [&] {
                   RowTally all;
                   const auto add = [&](const wire::Call& call) {
                     v1::StatsReply reply;
                     EMBANK_RETURN_IF_ERROR(wire::DecodeReply(call, reply).status());
                     EMBANK_ASSIGN_OR_RETURN(const RowTally tally, wire::FromProto(reply));
                     all.Add(tally);
                     return absl::OkStatus();
                   };
                   EMBANK_RETURN_IF_ERROR(internal::SweepTable(
                       *router, *state_, wire::kStats, request, kCostInQueries,
                       RowTally::kNormBuckets * 2, [](wire::MessageWriter& /*writer*/) {}, add));
                   stats = all.Summary();
                   return absl::OkStatus();
                 })));
  stats.step = request.step();
  return stats;
}

}  // namespace embank
