// Reads any bytes as a series of entries, and applies them to both shards of a new cluster with two
// copies, which must end with the same records. Each entry is a byte that says where its message is
// split, two for its size, and the message.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <spdlog/spdlog.h>

#include "server/cluster/shard.h"
#include "server/moves/partition_transfer.h"
#include "server/replication/replay.h"

namespace embank {
namespace {

// The seeds in make_seeds.py use these, and the tables' IDs and shapes.
constexpr uint32_t kPartitions = 4;
constexpr uint64_t kSalt = 7;

std::array<TableSpec, 4> Specs() {
  return {{
      {.name = "a", .rows = 20, .dim = 2},
      {.name = "b", .rows = 99, .dim = 2, .optimizer = SparseAdam{}, .grow = true},
      {.name = "c",
       .rows = kAnyKey,
       .dim = 2,
       .dtype = DType::kBFloat16,
       .optimizer = SGD{},
       .grow = true,
       .admit_probability = 0.5,
       .max_rows = 8},
      {.name = "d", .rows = 20, .dim = 2, .optimizer = Frozen{}},
  }};
}

// The primary of half of the partitions, and the backup of the rest.
class Copy {
 public:
  explicit Copy(uint32_t member)
      : member_(member),
        shard_({.memory_limit = 4 << 20,
                .available_memory = [] { return 1 << 30; },
                .instance = member + 1,
                .cluster_name = "c"}) {
    Catalog catalog{1, DealPartitions(2, {{"a:1", 1}, {"b:1", 2}}, 0, kPartitions), {}, {}};
    catalog.protection.emplace();
    for (uint32_t partition = 0; partition < kPartitions; ++partition)
      catalog.protection->backups.push_back(1 - catalog.layout.OwnerOf(partition));
    for (TableSpec& spec : Specs()) {
      spec.seed = 1;
      catalog.pending = TableEntry{.id = catalog.tables.size() + 1, .spec = spec, .salt = kSalt};
      Adopt(catalog);
      catalog.tables.push_back(*catalog.pending);
    }
    catalog.pending.reset();
    Adopt(catalog);
  }

  // Applies it once in each role, to the partitions for which it has that role.
  void Apply(const wire::Message& message) {
    const std::shared_ptr<const Holdings> holdings = shard_.holdings();
    for (const bool is_primary : {true, false}) {
      const auto reader = EntryReader::Open(message);
      if (!reader.ok() || !(*reader)->ReadItems(*holdings).ok()) return;
      std::vector<uint32_t> partitions;
      for (const failover::Place& place : (*reader)->places()) {
        if (place.partition < kPartitions &&
            (holdings->catalog.layout.OwnerOf(place.partition) == member_) == is_primary)
          partitions.push_back(place.partition);
      }
      (*reader)->Apply(partitions, is_primary);
    }
  }

  // By table and ID.
  std::map<std::pair<uint64_t, int64_t>, std::string> Records() const {
    std::map<std::pair<uint64_t, int64_t>, std::string> records;
    const std::shared_ptr<const Holdings> holdings = shard_.holdings();
    for (const auto& [id, table] : holdings->tables) {
      for (uint32_t partition = 0; partition < kPartitions; ++partition) {
        for (std::optional<uint64_t> cursor = 0; cursor;) {
          const Parcel parcel = PartitionTransfer(*table, partition).NextParcel(cursor, 100);
          for (size_t i = 0; i < parcel.ids.size(); ++i) {
            const std::string record(reinterpret_cast<const char*>(parcel.records[i]),
                                     parcel.record_bytes);
            if (!records.emplace(std::pair(id, parcel.ids[i]), record).second) abort();
          }
        }
      }
    }
    return records;
  }

 private:
  void Adopt(Catalog& catalog) {
    ++catalog.version;
    if (!shard_.Adopt(catalog).ok() || !shard_.WaitForWork(After(absl::Seconds(5))).status.ok())
      abort();
  }

  const uint32_t member_;
  Shard shard_;
};

void Run(wire::Bytes input) {
  spdlog::set_level(spdlog::level::off);
  std::array copies = {Copy(0), Copy(1)};
  for (int entries = 0; entries < 8 && input.size() >= 3; ++entries) {
    const auto byte = [&](size_t i) { return static_cast<size_t>(input[i]); };
    const wire::Bytes bytes = input.subspan(3, std::min(byte(1) | byte(2) << 8, input.size() - 3));
    const auto split = bytes.begin() + static_cast<ptrdiff_t>(std::min(byte(0), bytes.size()));
    // In allocations of their own, so that reading past either is seen.
    const std::vector<std::byte> front(bytes.begin(), split);
    const std::vector<std::byte> back(split, bytes.end());
    for (Copy& copy : copies) copy.Apply({{front, back}, nullptr});
    input = input.subspan(3 + bytes.size());
  }
  if (copies[0].Records() != copies[1].Records()) abort();
}

}  // namespace
}  // namespace embank

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  embank::Run(std::as_bytes(std::span(data, size)));
  return 0;
}
