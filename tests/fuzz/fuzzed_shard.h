// A new shard with three small tables, for the fuzzers to call.
#pragma once

#include <cstdlib>
#include <vector>

#include <spdlog/spdlog.h>

#include "server/roles/training.h"
#include "server/rpc/handlers/handlers.h"

namespace embank {

// The seeds in make_seeds.py use these, and the tables' IDs.
inline constexpr uint64_t kInstance = 1;
inline constexpr uint64_t kGeneration = 2;
inline constexpr int64_t kMemoryLimit = 4 << 20;

// Every other shard agrees to everything, so that no call has cause to wait.
class AgreeablePeers : public Peers {
 public:
  Shard* own = nullptr;

 private:
  absl::Status Claim(const Member& /*member*/, uint64_t /*generation*/,
                     absl::Duration /*timeout*/) override {
    return absl::OkStatus();
  }

  void Release(std::span<const Member> /*members*/, uint64_t /*generation*/,
               absl::Duration /*timeout*/) override {}

  std::vector<absl::StatusOr<Outcome>> Sync(std::span<const Member> members, const Catalog& catalog,
                                            absl::Duration /*timeout*/) override {
    std::vector<absl::StatusOr<Outcome>> outcomes(members.size(), Outcome::Done());
    for (size_t i = 0; i < members.size(); ++i) {
      if (members[i].instance != kInstance) continue;
      const absl::Status adopted = own->Adopt(catalog);
      outcomes[i] = adopted.ok() ? own->WaitForWork(After(absl::Milliseconds(10)))
                                 : absl::StatusOr<Outcome>(adopted);
    }
    return outcomes;
  }

  std::vector<absl::StatusOr<ShardReport>> Describe(std::span<const Member> members,
                                                    absl::Duration /*timeout*/) override {
    return {members.size(), own->Report(std::nullopt)};
  }

  absl::Status Ship(const Member& /*receiver*/, const Shipment& /*shipment*/,
                    absl::Duration /*timeout*/) override {
    return absl::OkStatus();
  }

  absl::Status Activate(const Member& /*receiver*/, uint64_t /*generation*/, uint64_t /*move*/,
                        absl::Duration /*timeout*/) override {
    return absl::OkStatus();
  }
};

// Table 1 is dense, table 2 grows, and table 3 is staged. Another shard holds half of each.
inline void Fill(Shard& shard) {
  Catalog catalog{1, DealPartitions(kGeneration, {{"a:1", kInstance}, {"b:1", 9}}, 0, 2), {}, {}};
  for (TableEntry table : {
           TableEntry{1, {.name = "a", .rows = 20, .dim = 2}},
           TableEntry{2,
                      {.name = "b", .rows = 99, .dim = 2, .optimizer = SparseAdam{}, .grow = true}},
           TableEntry{3, {.name = "c", .rows = 20, .dim = 2, .optimizer = SGD{}}, true},
       }) {
    table.spec.seed = 1;
    catalog.pending = table;
    ++catalog.version;
    if (!shard.Adopt(catalog).ok() || !shard.WaitForWork(After(absl::Seconds(5))).status.ok())
      abort();
    catalog.tables.push_back(table);
  }
  catalog.pending.reset();
  ++catalog.version;
  if (!shard.Adopt(catalog).ok()) abort();
}

class FuzzedShard {
 public:
  FuzzedShard() {
    spdlog::set_level(spdlog::level::off);
    peers_.own = &shard_;
    Fill(shard_);
  }

  // Rows stay within the limit. Marks may pass it, but only by a little for each call.
  ~FuzzedShard() {
    if (shard_.Report(std::nullopt).memory_used > kMemoryLimit + (64 << 10)) abort();
  }

  Services services() { return {shard_, coordinator_, role_}; }

 private:
  AgreeablePeers peers_;
  Shard shard_{{.memory_limit = kMemoryLimit,
                .available_memory = [] { return 1 << 30; },
                .peers = &peers_,
                .instance = kInstance}};
  Coordinator coordinator_{shard_, peers_, {absl::Milliseconds(20), absl::Milliseconds(1)}};
  Training role_{shard_, coordinator_};
};

}  // namespace embank
