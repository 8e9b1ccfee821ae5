#include "server/cluster/restored_tables.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "common/base/exhaustion.h"
#include "common/base/random_id.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/moves/partition_transfer.h"

namespace embank {
namespace {

absl::Status OpenEmpty(StoredTable& table, uint32_t partition) {
  return CatchExhaustion("it", [&] {
    return PartitionTransfer(table, partition).Unpack({.opens = true, .salt = RandomId()});
  });
}

}  // namespace

absl::Status AllocateRestoredTables(Holdings& holdings, uint32_t member, TableMemory memory) {
  const Layout& layout = holdings.catalog.layout;
  const std::vector<uint32_t> partitions = layout.PartitionsOf(member);
  memory.credit = holdings.credit;
  for (const TableEntry& entry : holdings.catalog.tables) {
    if (holdings.tables.contains(entry.id)) continue;
    auto table = StoredTable::Allocate(entry.spec, layout.partitioner(), partitions, memory,
                                       ExtrasFor(entry, holdings.catalog, member));
    EMBANK_RETURN_IF_ERROR(AboutTable(entry.spec.name, table.status()));
    holdings.tables[entry.id] = *std::move(table);
  }
  return absl::OkStatus();
}

absl::Status TakeOverLostPartitions(const std::vector<Refill>& tables, const Layout& layout,
                                    uint32_t member, Gate& gate) {
  const auto is_own = [&](uint32_t partition) { return layout.OwnerOf(partition) == member; };
  absl::Status status;
  for (const auto& [table, lost] : tables) {
    for (const uint32_t partition : lost) {
      if (status.ok() && is_own(partition) && !table->Serves(partition))
        status = AboutTable(table->spec().name, OpenEmpty(*table, partition));
    }
  }
  const Gate::Closed closed(gate);
  for (const auto& [table, lost] : tables) {
    for (const uint32_t partition : lost) {
      PartitionTransfer transfer(*table, partition);
      if (!status.ok()) {
        if (!table->Serves(partition)) transfer.Discard();
        continue;
      }
      // One that it serves is from a restore that was cut short, and may have another's keys.
      if (table->Serves(partition)) {
        table->SetCounted(partition, false);
        if (!is_own(partition) || table->spec().grow) transfer.Discard();
      }
      if (is_own(partition)) table->SetCounted(partition, true);
      table->SetServed(partition, is_own(partition));
    }
  }
  return status;
}

}  // namespace embank
