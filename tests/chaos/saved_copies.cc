#include "tests/chaos/saved_copies.h"

#include <algorithm>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "common/wire/shipments.h"
#include "embank/v1/shard.pb.h"
#include "server/restart/frame_file.h"
#include "tests/chaos/require.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

using Key = std::pair<uint64_t, int64_t>;  // A table's ID and a row's.

struct Copy {
  uint64_t last_entry = 0;
  std::map<Key, std::string> records;
};

struct SavedCluster {
  v1::Roster roster;                                    // The latest that any shard had.
  std::map<uint32_t, std::map<uint64_t, Copy>> copies;  // By partition, and then by instance.
};

void AddRecords(const Parcel& parcel, Copy& copy) {
  for (size_t i = 0; i < parcel.ids.size(); ++i) {
    const std::string record(reinterpret_cast<const char*>(parcel.records[i]), parcel.record_bytes);
    if (!copy.records.emplace(Key(parcel.table_id, parcel.ids[i]), record).second)
      throw std::runtime_error(absl::StrCat("a shard saved ID ", parcel.ids[i], " twice"));
  }
}

void ReadShard(const std::filesystem::path& path, SavedCluster& cluster) {
  FrameReader file = Must(FrameReader::Open(path));
  v1::SavedShard shard;
  Require(wire::Decode(Must(file.Next()).value(), shard).status());
  v1::SavedCopies saved;
  if (!saved.ParseFromString(shard.copies())) throw std::runtime_error("a shard saved no catalog");
  if (shard.entries() > 0) throw std::runtime_error("a shard at rest has entries yet to apply");
  if (saved.roster().version() > cluster.roster.version()) cluster.roster = saved.roster();
  for (const v1::SavedCopies::Copy& copy : saved.copies())
    cluster.copies[copy.partition()][shard.instance()].last_entry = copy.applied();
  while (const std::optional<wire::Message> message = Must(file.Next())) {
    const Shipment shipment = Must(wire::DecodeShipment(*message)).shipment;
    for (const Parcel& parcel : shipment.parcels)
      AddRecords(parcel, cluster.copies[shipment.partition][shard.instance()]);
  }
}

std::string NameOfTable(const v1::Roster& roster, uint64_t id) {
  const auto found = std::ranges::find(roster.tables(), id, &v1::TableEntry::id);
  return found == roster.tables().end() ? "that was dropped" : found->spec().name();
}

std::string Describe(const Copy& copy, const Key& key) {
  const auto found = copy.records.find(key);
  return absl::StrCat(
      found == copy.records.end() ? "absent" : absl::BytesToHexString(found->second),
      " after entry ", copy.last_entry);
}

void Compare(const v1::Roster& roster, uint32_t partition, const Copy& primary,
             const Copy& backup) {
  const auto [left, right] = std::ranges::mismatch(primary.records, backup.records);
  const bool has_left = left != primary.records.end();
  const bool has_right = right != backup.records.end();
  if (!has_left && !has_right) return;
  const Key key = has_left && (!has_right || *left < *right) ? left->first : right->first;
  throw std::runtime_error(absl::StrCat("wrong rows in table ", NameOfTable(roster, key.first),
                                        ": ID ", key.second, " of partition ", partition, " is ",
                                        Describe(primary, key), " on the primary, and ",
                                        Describe(backup, key), " on the backup"));
}

}  // namespace

int64_t CompareSavedCopies(std::span<const std::filesystem::path> directories) {
  SavedCluster cluster;
  for (const std::filesystem::path& directory : directories) {
    if (std::filesystem::exists(directory / "rows")) ReadShard(directory / "rows", cluster);
  }
  const v1::Roster& roster = cluster.roster;
  if (roster.partitions().empty()) throw std::runtime_error("no shard saved its rows");
  const auto instance = [&](uint32_t seat) {
    return seat == 0 ? 0 : roster.seats(seat - 1).instance();
  };
  int64_t rows = 0;
  for (uint32_t partition = 0; const v1::Roster::Copies& listed : roster.partitions()) {
    std::map<uint64_t, Copy>& copies = cluster.copies[partition];
    copies.erase(instance(listed.joiner()));  // The stop may have caught a join.
    const auto primary = copies.find(instance(listed.primary()));
    const auto backup = copies.find(instance(listed.backup()));
    if (copies.size() != 2 || primary == copies.end() || backup == copies.end()) {
      throw std::runtime_error(absl::StrCat("partition ", partition, " was saved by ",
                                            copies.size(),
                                            " shards, and not just by its primary and its backup"));
    }
    Compare(roster, partition++, primary->second, backup->second);
    rows += std::ssize(primary->second.records);
  }
  return rows;
}

}  // namespace embank::test
