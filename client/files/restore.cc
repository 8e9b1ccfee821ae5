#include <algorithm>
#include <utility>

#include <embank/client.h>

#include "client/admin/catalog_calls.h"
#include "client/connection/connection.h"
#include "client/files/progress_meter.h"
#include "client/files/records.h"
#include "client/files/restore_plan.h"
#include "client/routing/control_call.h"
#include "client/routing/maybe_applied.h"
#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/model/spec.h"
#include "common/wire/convert.h"
#include "common/wire/methods.h"
#include "io/checkpoint/reader.h"

namespace embank {
namespace internal {
namespace {

class Restoration {
 public:
  Restoration(Connection& connection, io::CheckpointReader checkpoint, RestorePlan plan,
              const Progress& progress)
      : connection_(connection),
        checkpoint_(std::move(checkpoint)),
        plan_(std::move(plan)),
        meter_(progress, Bytes()) {}

  // Reads every byte, and changes nothing.
  absl::Status Verify() {
    EMBANK_RETURN_IF_ERROR(CheckHasFeatures(plan_, checkpoint_.manifest()));
    const Layout& layout = plan_.cluster.layout;
    const Partitioner partitioner = layout.partitioner();
    std::vector<std::vector<int64_t>> rows(tables().size(),
                                           std::vector<int64_t>(layout.members.size()));
    for (size_t i = 0; i < tables().size(); ++i) {
      for (uint32_t partition = 0; !tables()[i].spec.grow && partition < layout.PartitionCount();
           ++partition) {
        rows[i][layout.OwnerOf(partition)] += partitioner.RowsIn(partition, tables()[i].spec.rows);
      }
    }
    // If the dense tables alone do not fit, nothing need be read.
    EMBANK_RETURN_IF_ERROR(CheckFits(plan_, checkpoint_.manifest(), rows));
    for (size_t i = 0; i < tables().size(); ++i) {
      EMBANK_RETURN_IF_ERROR(ForEachBlock(tables()[i], [&](const io::RowBlock& block) {
        for (size_t row = 0; tables()[i].spec.grow && row < block.rows; ++row)
          ++rows[i][layout.OwnerOf(partitioner.Partition(block.Id(row)))];
        return absl::OkStatus();
      }));
    }
    return CheckFits(plan_, checkpoint_.manifest(), rows);
  }

  Outcome Reform() const {
    const Cluster& cluster = plan_.cluster;
    v1::ReformRequest reform;
    *reform.mutable_layout() = wire::ToProto(cluster.layout);
    for (const io::SavedTable& table : tables()) reform.add_replaced_tables(table.spec.name);
    reform.set_keep_tables(plan_.keeps_other_tables);
    reform.set_wait_ms(ControlWaitMs(cluster.timeout));
    return RunControlCall(cluster.coordinator(), wire::kReform, wire::Encode(reform),
                          cluster.timeout);
  }

  absl::Status Load() {
    const Cluster& cluster = plan_.cluster;
    Router router(cluster);
    Cluster inverted = cluster;
    inverted.layout.generation = RestorersGeneration(cluster.layout.generation);
    Router restoring(std::move(inverted));
    std::vector<uint64_t> ids;
    for (const io::SavedTable& table : tables()) {
      TableState state({ids.emplace_back(IdFor(table)), table.spec, true, table.step},
                       restoring.generation());
      EMBANK_RETURN_IF_ERROR(CreateEntry(restoring, state.entry, {}));
      WriterPool::Lease writer(connection_.writers());
      EMBANK_RETURN_IF_ERROR(ForEachBlock(table, [&](const io::RowBlock& block) {
        return AboutTable(table.spec.name, WriteBlock(restoring, state, block, writer));
      }));
    }
    EMBANK_RETURN_IF_ERROR(CommitTables(router, ids, Commit::kUnderFreeNames).status);
    connection_.Use(cluster);
    return absl::OkStatus();
  }

 private:
  const std::vector<io::SavedTable>& tables() const { return checkpoint_.manifest().tables; }

  int64_t Bytes() const {
    int64_t bytes = 0;
    for (const io::SavedTable& table : tables())
      bytes += table.stored_rows() * RecordBytes(table.spec);
    return bytes;
  }

  absl::Status ForEachBlock(const io::SavedTable& table,
                            absl::FunctionRef<absl::Status(const io::RowBlock&)> visit) {
    return checkpoint_.ForEachBlock(table, [&](const io::RowBlock& block) {
      EMBANK_RETURN_IF_ERROR(visit(block));
      // A block is read twice, and counts half each time. A record's size is even.
      return meter_.Advance(static_cast<int64_t>(block.rows) * RecordBytes(table.spec) / 2);
    });
  }

  // A restored table takes the ID of a table with the same settings, so that handles to that one go
  // on working. If every shard has restarted, only the checkpoint knows the ID. On shards other
  // than those that it was saved from, the table is a copy, and gets a new ID.
  uint64_t IdFor(const io::SavedTable& table) const {
    for (const std::vector<TableEntry>& entries : {plan_.known, connection_.OpenTables()}) {
      for (const TableEntry& entry : entries) {
        if (entry.spec == table.spec) return entry.id;
      }
    }
    const std::vector<std::string>& origin = checkpoint_.manifest().shards;
    for (const Member& member : plan_.cluster.layout.members) {
      if (std::find(origin.begin(), origin.end(), member.address) != origin.end()) return table.id;
    }
    return RandomId();
  }

  Connection& connection_;
  const io::CheckpointReader checkpoint_;
  RestorePlan plan_;
  ProgressMeter meter_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<std::string> Client::Restore(const std::filesystem::path& directory,
                                            const RestoreOptions& options) const {
  EMBANK_ASSIGN_OR_RETURN(const auto router, connection_->router());
  std::string extra;
  bool begun = false;
  const absl::Status status = CatchExhaustion("the client", [&] {
    EMBANK_ASSIGN_OR_RETURN(io::CheckpointReader checkpoint, io::CheckpointReader::Open(directory));
    EMBANK_ASSIGN_OR_RETURN(extra, checkpoint.ReadExtra());
    connection_->WaitForBackgroundCalls();
    const auto cluster = router->Refresh();
    EMBANK_ASSIGN_OR_RETURN(internal::RestorePlan plan,
                            internal::PlanRestore(connection_->given_addresses(), *cluster,
                                                  checkpoint.manifest(), cluster->timeout));
    internal::Restoration restoration(*connection_, std::move(checkpoint), std::move(plan),
                                      options.progress);
    EMBANK_RETURN_IF_ERROR(restoration.Verify());
    begun = true;
    const Outcome reformed = restoration.Reform();
    begun = !reformed.done || !absl::IsPermissionDenied(reformed.status);
    EMBANK_RETURN_IF_ERROR(reformed.status);
    return restoration.Load();
  });
  if (status.ok()) return extra;
  return begun ? internal::MarkMaybeApplied(status,
                                            "the restore was cut short, and the cluster may serve "
                                            "nothing until one is run again")
               : status;
}

}  // namespace embank
