#include "server/replication/catalogs.h"

#include <algorithm>
#include <memory>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "common/base/random_id.h"
#include "server/failover/placement.h"

namespace embank {
namespace {

using failover::Copies;
using failover::Roster;

absl::Status PlanIsOutdated() {
  return absl::FailedPreconditionError(
      "the cluster failed over while the checkpoint was being checked; run the restore again");
}

// A partition that keeps its rows, on the one of its copies that the restore has chosen.
absl::Status KeepOn(failover::Instance owner, const Roster& roster, Copies& copies) {
  if (!copies.Has(owner)) return PlanIsOutdated();
  if (copies.primary != owner)
    copies = {
        .primary = owner, .deposed = copies.primary, .epoch = roster.version, .born = copies.born};
  if (!roster.SeatOf(copies.backup)) copies.backup = 0;
  return absl::OkStatus();
}

// A client does not list a shard that the cluster has failed over from, but its seat must stay.
void KeepOtherSeats(const Roster& old, Roster& next) {
  for (const failover::Seat& seat : old.seats) {
    if (!seat.leaving && !next.SeatOf(seat.instance) &&
        std::ranges::count(next.seats, seat.address, &failover::Seat::address) == 0)
      next.seats.push_back({seat.address});
  }
}

}  // namespace

Catalog CatalogOf(const Roster& roster, failover::Instance self) {
  Catalog catalog = *roster.contents;
  Layout& layout = catalog.layout;
  catalog.version = roster.version;
  layout.version = roster.layout_version;
  Protection protection{.version = roster.version,
                        .tables_version = roster.contents_version,
                        .failovers = roster.failovers,
                        .lacks_room = roster.lacks_room};
  absl::flat_hash_map<failover::Instance, uint32_t> index_of = {{0, Protection::kNoBackup}};
  for (const failover::Seat& seat : roster.seats) {
    if (seat.instance == 0 && !seat.leaving) protection.missing.push_back(seat.address);
    if (seat.instance == 0) continue;
    if (seat.instance == self) protection.has_its_share = seat.settled;
    index_of[seat.instance] = layout.members.size();
    layout.members.push_back({seat.address, seat.instance});
  }
  layout.coordinator = index_of.at(roster.coordinator);
  std::vector<uint32_t> owners;
  for (const Copies& copies : roster.partitions) {
    owners.push_back(index_of.at(copies.primary));
    protection.backups.push_back(index_of.at(copies.backup));
  }
  layout.placement = PartitionMap(std::move(owners));
  catalog.protection = std::move(protection);
  return catalog;
}

void SetContents(Roster& roster, const Catalog& catalog) {
  const Layout& layout = catalog.layout;
  if (!roster.contents || roster.contents->layout.ancestors != layout.ancestors)
    ++roster.layout_version;
  roster.contents =
      std::make_shared<const Catalog>(Catalog{.layout = {.generation = layout.generation,
                                                         .members = {},
                                                         .placement = {},
                                                         .ancestors = layout.ancestors},
                                              .tables = catalog.tables,
                                              .pending = catalog.pending,
                                              .restoring = catalog.restoring,
                                              .lost = catalog.lost});
  roster.contents_version = roster.version;
  roster.holds_still = catalog.pending || catalog.restoring;
}

void AddSalts(Catalog& catalog, const Catalog& before) {
  const auto add = [&](TableEntry& entry) {
    if (entry.salt != 0) return;
    const auto old = std::ranges::find(before.tables, entry.id, &TableEntry::id);
    entry.salt = entry.keeps_rows && old != before.tables.end() ? old->salt : RandomId();
  };
  std::ranges::for_each(catalog.tables, add);
  if (catalog.pending) add(*catalog.pending);
}

void Found(Roster& roster, const Layout& layout, std::vector<failover::Seat> seats) {
  roster.cluster = layout.generation;
  roster.seats = std::move(seats);
  roster.SetCoordinator(layout.members[layout.coordinator].instance);
  for (uint32_t partition = 0; partition < layout.PartitionCount(); ++partition) {
    roster.partitions.push_back({.primary = layout.MemberWith(partition).instance,
                                 .epoch = roster.version,
                                 .born = roster.version});
  }
  failover::DealAll(roster);
  SetContents(roster, {.layout = layout, .tables = {}, .pending = {}});
}

absl::Status Refound(Roster& roster, const Catalog& catalog, std::vector<failover::Seat> seats,
                     bool keeps_placement) {
  const Layout& layout = catalog.layout;
  const failover::Instance coordinator = layout.members[layout.coordinator].instance;
  Roster next = roster;
  if (!keeps_placement) next.seats = std::move(seats);
  if (layout.PartitionCount() != next.partitions.size() || !next.SeatOf(coordinator))
    return PlanIsOutdated();
  const bool keeps_rows = std::ranges::any_of(catalog.tables, &TableEntry::keeps_rows);
  for (uint32_t partition = 0; partition < layout.PartitionCount(); ++partition) {
    Copies& copies = next.partitions[partition];
    copies.EndChange();
    if (keeps_placement) continue;
    const failover::Instance owner = layout.MemberWith(partition).instance;
    if (!keeps_rows || std::ranges::binary_search(catalog.lost, partition)) {
      copies = {.primary = owner, .epoch = next.version, .born = next.version};
    } else if (absl::Status kept = KeepOn(owner, next, copies); !kept.ok()) {
      return kept;
    }
  }
  failover::DealBackups(next);
  KeepOtherSeats(roster, next);
  next.SetCoordinator(coordinator);
  SetContents(next, catalog);
  roster = std::move(next);
  return absl::OkStatus();
}

}  // namespace embank
