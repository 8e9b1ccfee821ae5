#include "server/cluster/departures.h"

#include <absl/container/flat_hash_map.h>

#include "common/threads/retry.h"

namespace embank {
namespace {

constexpr Pauses kWhileCallsEnd = {absl::Microseconds(100), absl::Milliseconds(5)};
constexpr absl::Duration kLongestDeparture = absl::Milliseconds(500);
constexpr size_t kMostUnfencedIds = 65'536;

}  // namespace

void Departures::Free(Tables tables, const Holdings& next,
                      const std::shared_ptr<Reservation>& heir) {
  absl::flat_hash_map<const StoredTable*, absl::Status> verdicts;
  for (const auto& [id, table] : tables) {
    table->reservation().LeaveTo(heir);
    const bool is_restored = next.catalog.restoring || next.fences.contains(id);
    verdicts[table.get()] = is_restored ? RestoreUnderWay() : NoSuchTable();
  }
  AreOver();
  // A call that found a table just before it went may still begin to wait on it.
  for (Retry retry(kWhileCallsEnd, kLongestDeparture);; retry.Pause()) {
    cuts_.ForgetIf([&](const StoredTable& table) { return verdicts.contains(&table); });
    rounds_.CancelForTables([&](const StoredTable& table) {
      const auto found = verdicts.find(&table);
      return found == verdicts.end() ? absl::OkStatus() : found->second;
    });
    absl::erase_if(tables, [&](const auto& entry) {
      const std::shared_ptr<StoredTable>& table = entry.second;
      if (table.use_count() > 1) {
        if (retry.has_time()) return false;
        lingering_.push_back(table);
      }
      if (table->has_unfenced_clients()) {
        if (unfenced_.size() == kMostUnfencedIds) unfenced_.erase(unfenced_.begin());
        unfenced_.insert(entry.first);
      }
      verdicts.erase(table.get());
      return true;
    });
    if (tables.empty()) return;
  }
}

bool Departures::AreOver() {
  std::erase_if(lingering_, [](const auto& table) { return table.expired(); });
  return lingering_.empty();
}

}  // namespace embank
