#include "client/files/restore_fit.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/limits.h>

#include "client/files/survivors.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/features.h"
#include "common/model/row_shares.h"
#include "common/model/spec.h"
#include "common/sizing/growth.h"
#include "common/sizing/sizing.h"

namespace embank::internal {
namespace {

// A released shard counts the restore's own marks before it allocates the next table.
constexpr double kReleasedMarkBytes = 3 << 10;

double IndexBytes(int64_t rows, Packing packing) {
  const size_t least = IndexEntries(rows, TightestPhase(rows));
  return static_cast<double>((packing == Packing::kTight ? least : least * 3 / 2 + 2) *
                             kIndexEntryBytes);
}

bool HoldsNow(const ShardReport& shard, uint32_t partition) {
  return shard.layout && partition < shard.layout->PartitionCount() &&
         (shard.layout->MemberWith(partition).instance == shard.instance ||
          BackupOf(shard, partition) == shard.instance);
}

// The new members that get a partition. A new cluster spreads its backups about evenly.
std::vector<uint32_t> HoldersOf(const RestorePlan& plan, uint32_t partition, bool stays) {
  const Layout& layout = plan.cluster.layout;
  const uint32_t owner = layout.OwnerOf(partition);
  const uint32_t members = layout.members.size();
  if (!plan.shards[owner].protection || members == 1) return {owner};
  if (!stays) return {owner, (owner + 1 + partition / members % (members - 1)) % members};
  const std::optional<uint32_t> backup = layout.IndexOf(BackupOf(plan.shards[owner], partition));
  return backup ? std::vector{owner, *backup} : std::vector{owner};
}

// Adds what one table needs on each new member, beyond the rows that it keeps.
void AddNeeds(const RestorePlan& plan, const RestoredTable& table, Packing packing,
              std::vector<double>& needs) {
  const Layout& layout = plan.cluster.layout;
  const bool keeps_rows = plan.KeepsRowsOf(table.spec.name);
  const std::vector<uint32_t> lost = keeps_rows ? plan.LostBy(table.spec.name) : plan.lost;
  const bool is_exact = plan.KnowsEpochs();
  std::vector<int64_t> rows(needs.size());
  for (uint32_t partition = 0; partition < layout.PartitionCount(); ++partition) {
    const bool is_lost = std::ranges::binary_search(lost, partition);
    for (const uint32_t member :
         HoldersOf(plan, partition, plan.keeps_other_tables || (keeps_rows && !is_lost))) {
      // A dense partition has its memory even while it waits to be filled.
      if (keeps_rows && HoldsNow(plan.shards[member], partition) && !(table.spec.grow && is_lost))
        continue;
      const int64_t count = table.RowsIn(partition, layout.PartitionCount());
      rows[member] += count;
      if (table.spec.grow && is_exact && count > 0) needs[member] += IndexBytes(count, packing);
    }
  }
  for (size_t member = 0; member < needs.size(); ++member) {
    const int64_t limit = plan.shards[member].memory_limit;
    const SlabShape slab = SlabFor(RecordBytes(table.spec), limit);
    needs[member] += table.spec.grow && is_exact ? slab.BytesFor(rows[member])
                                                 : LoadedBytes(table.spec, rows[member], limit);
    if (is_exact) continue;
    needs[member] += kReleasedMarkBytes;
    if (table.spec.grow)
      needs[member] += slab.WholeSlabsFor(rows[member]) - slab.BytesFor(rows[member]);
  }
}

// What becomes of the tables that a shard has now.
struct Tenants {
  int64_t others = 0;
  int64_t kept_bytes = 0;
  int64_t freed_bytes = 0;
};

Tenants TenantsOf(const ShardReport& shard, const RestorePlan& plan,
                  const absl::flat_hash_set<std::string>& names) {
  Tenants tenants;
  for (const TableReport& table : shard.tables) {
    const TableEntry& entry = table.entry;
    const bool is_restored = names.contains(entry.spec.name);
    const bool stays = is_restored ? entry.HoldsItsName() && plan.KeepsRowsOf(entry.spec.name)
                                   : plan.keeps_other_tables &&
                                         (entry.HoldsItsName() || plan.why_it_fences_all.empty());
    (stays ? tenants.kept_bytes : tenants.freed_bytes) += table.memory_used;
    tenants.others += stays && !is_restored ? 1 : 0;
  }
  return tenants;
}

absl::StatusOr<Fit> CheckFits(const RestorePlan& plan, const std::vector<RestoredTable>& tables,
                              Packing packing) {
  std::vector<double> needs(plan.shards.size());
  absl::flat_hash_set<std::string> names;
  for (const RestoredTable& table : tables) {
    AddNeeds(plan, table, packing, needs);
    names.insert(table.spec.name);
  }
  for (const std::string& name : plan.waiting) {
    AddNeeds(plan, {nullptr, plan.known.at(name).entry.spec}, packing, needs);
    names.insert(name);
  }
  Fit fit{packing, INT64_MAX};
  for (size_t member = 0; member < needs.size(); ++member) {
    const ShardReport& shard = plan.shards[member];
    const auto [others, kept, freed] = TenantsOf(shard, plan, names);
    if (others + std::ssize(names) > kMaxTables) {
      return absl::FailedPreconditionError(
          absl::StrCat("the cluster would have over ", kMaxTables, " tables; drop some"));
    }
    const auto refuse = [&](const char* holder, int64_t bytes_left) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the checkpoint needs ", FormatBytes(needs[member]), " on shard ",
                       plan.cluster.endpoints[member]->address(), ", but ", holder, " leaves ",
                       FormatBytes(static_cast<double>(bytes_left)),
                       "; restore onto more shards, or give them more memory"));
    };
    // Marks may have taken a shard past its limit. New tables still get all that the old ones had.
    const int64_t room =
        std::max(shard.memory_limit - kept, plan.KnowsEpochs() && !plan.lost_only ? freed : 0);
    if (needs[member] > static_cast<double>(room)) return refuse("its limit", room);
    if (shard.memory_available &&
        needs[member] > static_cast<double>(*shard.memory_available + freed))
      return refuse("its machine", *shard.memory_available + freed);
    fit.spare_bytes = std::min(fit.spare_bytes, room - static_cast<int64_t>(needs[member]));
  }
  return fit;
}

absl::StatusOr<Fit> ChoosePacking(const RestorePlan& plan,
                                  const std::vector<RestoredTable>& tables) {
  const absl::StatusOr<Fit> loose = CheckFits(plan, tables, Packing::kLoose);
  return loose.ok() || plan.shards[0].protection ? loose : CheckFits(plan, tables, Packing::kTight);
}

// The largest partitions come first, each to the shard that it leaves least full.
void DealByLimits(RestorePlan& plan, const std::vector<RestoredTable>& tables) {
  Layout& layout = plan.cluster.layout;
  std::vector<double> bytes(layout.PartitionCount());
  for (const RestoredTable& table : tables) {
    const int64_t row_bytes = RecordBytes(table.spec) + (table.spec.grow ? kIndexBytesPerRow : 0);
    for (uint32_t partition = 0; partition < bytes.size(); ++partition) {
      bytes[partition] += static_cast<double>(table.RowsIn(partition, layout.PartitionCount())) *
                          static_cast<double>(row_bytes);
    }
  }
  std::vector<uint32_t> order(bytes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](uint32_t partition) { return bytes[partition]; });
  std::vector<double> loads(plan.shards.size());
  for (const uint32_t partition : order) {
    const auto fullness = [&](uint32_t member) {
      return (loads[member] + bytes[partition]) /
             static_cast<double>(plan.shards[member].memory_limit);
    };
    uint32_t owner = 0;
    for (uint32_t member = 1; member < loads.size(); ++member) {
      if (fullness(member) < fullness(owner)) owner = member;
    }
    layout.placement.SetOwner(partition, owner);
    loads[owner] += bytes[partition];
  }
}

}  // namespace

absl::Status CheckHasFeatures(const RestorePlan& plan, const std::vector<RestoredTable>& tables) {
  for (const RestoredTable& table : tables) {
    const RowShares shares(table.spec, plan.cluster.layout.PartitionCount());
    EMBANK_RETURN_IF_ERROR(AboutTable(table.spec.name, shares.Check()));
    Features needed = FeaturesOf(table.spec);
    if (plan.KeepsRowsOf(table.spec.name) || !plan.waiting.empty() ||
        (!table.spec.grow && table.spec.rows > table.saved->spec.rows))
      needed.emplace_back(kTableRestores);
    for (size_t i = 0; i < plan.shards.size(); ++i) {
      const std::string& address = plan.cluster.endpoints[i]->address();
      EMBANK_RETURN_IF_ERROR(
          AboutTable(table.spec.name, CheckFeatures(address, plan.shards[i].features, needed)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Fit> FitTables(RestorePlan& plan, const std::vector<RestoredTable>& tables) {
  absl::StatusOr<Fit> fit = ChoosePacking(plan, tables);
  if (!absl::IsResourceExhausted(fit.status()) || plan.lost_only) return fit;
  absl::flat_hash_set<std::string> names;
  for (const RestoredTable& table : tables) names.insert(table.spec.name);
  if (TenantsOf(plan.shards[0], plan, names).others > 0) return fit;

  RestorePlan dealt = plan;
  dealt.keeps_other_tables = false;
  dealt.FenceAll("it had to share the partitions out anew, by the shards' memory limits");
  DealByLimits(dealt, tables);
  absl::StatusOr<Fit> better = ChoosePacking(dealt, tables);
  if (!better.ok()) return fit;
  plan = std::move(dealt);
  return better;
}

}  // namespace embank::internal
