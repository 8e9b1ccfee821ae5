#include "server/cluster/held_copies.h"

#include <utility>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "server/moves/partition_transfer.h"
#include "server/storage/growing_index.h"

namespace embank {
namespace {

std::vector<StoredTable*> AllTablesOf(const Holdings& holdings) {
  std::vector<StoredTable*> all;
  all.reserve(holdings.tables.size() + 1);
  for (const auto& [id, table] : holdings.tables) all.push_back(table.get());
  if (holdings.builder && holdings.builder->allocated() != nullptr)
    all.push_back(holdings.builder->allocated());
  return all;
}

void DiscardCopy(StoredTable& table, uint32_t partition) {
  if (table.Counts(partition)) table.SetCounted(partition, false);
  PartitionTransfer(table, partition).Discard();
  table.marks().Erase(partition);
}

}  // namespace

absl::Status HeldCopies::Fill(const Holdings& holdings, const Shipment& shipment) {
  MutexLock lock(transfer_mutex_);
  return Unpack(shipment, holdings.tables);
}

HeldCopies::Roles HeldCopies::RolesIn(const Holdings& holdings,
                                      std::span<const uint32_t> serve) const {
  const Layout& layout = holdings.catalog.layout;
  const PartitionSet primaries(layout.PartitionCount(),
                               layout.PartitionsOf(*layout.IndexOf(instance_)));
  return {primaries, PartitionSet(layout.PartitionCount(), serve) & primaries};
}

bool HeldCopies::Has(const Holdings& holdings, const Roles& roles) const {
  for (const StoredTable* table : AllTablesOf(holdings)) {
    for (uint32_t partition = 0; partition < table->partitioner().partitions(); ++partition) {
      if (table->Counts(partition) != roles.counted.Has(partition) ||
          table->Serves(partition) != roles.served.Has(partition))
        return false;
    }
  }
  return roles.served.Members() == served_;
}

void HeldCopies::Give(const Holdings& holdings, const Roles& roles) {
  for (StoredTable* table : AllTablesOf(holdings)) {
    for (uint32_t partition = 0; partition < table->partitioner().partitions(); ++partition) {
      const bool counts = roles.counted.Has(partition);
      const bool serves = roles.served.Has(partition);
      if (table->Counts(partition) != counts) table->SetCounted(partition, counts);
      // What it is written as a backup is not tracked.
      if (table->Serves(partition) != serves) table->BeginTenure();
      table->SetServed(partition, serves);
    }
  }
  serves_any_ = !roles.served.empty();
  for (const uint32_t partition : std::exchange(served_, roles.served.Members())) {
    if (!roles.served.Has(partition)) rounds_.Cancel(partition);
  }
}

void HeldCopies::Follow(const Holdings& next, absl::FunctionRef<void()> install) {
  const Roles roles = RolesIn(next, served_);
  if (Has(next, roles)) return install();
  const Gate::Closed closed(gate_);
  Give(next, roles);
  install();
}

void HeldCopies::Serve(const Holdings& holdings, std::span<const uint32_t> serve,
                       std::span<const uint32_t> swap) {
  std::vector<uint32_t> both(serve.begin(), serve.end());
  both.insert(both.end(), swap.begin(), swap.end());
  const auto wanted = [&] { return RolesIn(holdings, cuts_.empty() ? serve : both); };
  if (Has(holdings, wanted())) return;
  const Gate::Closed closed(gate_);
  Give(holdings, wanted());
}

void HeldCopies::ServeNothing() {
  served_.clear();
  serves_any_ = false;
}

bool HeldCopies::Discard(const Holdings& holdings, std::span<const uint32_t> partitions) {
  if (partitions.empty()) return true;
  if (std::ranges::count(partitions, sending_.load()) > 0 ||
      (holdings.builder && !holdings.builder->Wait(Clock::now()).done))
    return false;
  for (const uint32_t partition : partitions) {
    MutexLock lock(transfer_mutex_);
    for (StoredTable* table : AllTablesOf(holdings)) DiscardCopy(*table, partition);
    ++discards_;
  }
  return true;
}

absl::Status HeldCopies::EmptyLost(const std::vector<Refill>& tables, const Catalog& catalog) {
  if (sending_ != kNone) return absl::UnavailableError("it is still sending a partition");
  const uint32_t member = *catalog.layout.IndexOf(instance_);
  const Gate::Closed closed(gate_);
  MutexLock no_entries(replays_);
  MutexLock lock(transfer_mutex_);
  for (const auto& [table, lost] : tables) {
    for (const uint32_t partition : lost) {
      table->SetServed(partition, false);
      DiscardCopy(*table, partition);
      if (!catalog.Gives(member, partition)) continue;
      const Parcel empty{.opens = true, .salt = GrowingIndex::SaltOf(partition, table->salt())};
      EMBANK_RETURN_IF_ERROR(
          AboutTable(table->spec().name, PartitionTransfer(*table, partition).Unpack(empty)));
    }
  }
  return absl::OkStatus();
}

}  // namespace embank
