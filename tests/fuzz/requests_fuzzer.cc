// Reads any bytes as a series of calls, and gives them to the handlers of a new shard. Each call is
// a byte that picks its method, a byte that says where its message is split, two for its size, and
// the message. No socket is opened.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "server/roles/training.h"
#include "server/rpc/methods.h"

namespace embank {
namespace {

// The seeds in make_seeds.py use these, and the tables' IDs.
constexpr uint64_t kInstance = 1;
constexpr uint64_t kGeneration = 2;
constexpr int64_t kMemoryLimit = 4 << 20;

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
void Fill(Shard& shard) {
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

void Call(const Services& services, const Method& method, wire::Bytes bytes, size_t split) {
  // In allocations of their own, so that reading past either is seen.
  const auto halves = std::make_shared<std::array<std::vector<std::byte>, 2>>();
  halves->front().assign(bytes.begin(), bytes.begin() + static_cast<ptrdiff_t>(split));
  halves->back().assign(bytes.begin() + static_cast<ptrdiff_t>(split), bytes.end());
  const wire::Message message{{halves->front(), halves->back()}, halves};
  CatchExhaustion("it", [&] {
    return method.handle(services, message, {[] { return false; }, [](const Reply&) {}});
  }).IgnoreError();
}

void Run(wire::Bytes input) {
  spdlog::set_level(spdlog::level::off);
  AgreeablePeers peers;
  Shard shard({.memory_limit = kMemoryLimit,
               .available_memory = [] { return 1 << 30; },
               .peers = &peers,
               .instance = kInstance});
  peers.own = &shard;
  Fill(shard);
  Coordinator coordinator(shard, peers, {absl::Milliseconds(20), absl::Milliseconds(1)});
  Training role(shard, coordinator);
  std::vector<float> outputs(64);
  const Services services{.shard = shard,
                          .coordinator = coordinator,
                          .role = role,
                          .outputs = std::as_writable_bytes(std::span(outputs))};
  for (int calls = 0; calls < 8 && input.size() >= 4; ++calls) {
    const auto byte = [&](size_t i) { return static_cast<size_t>(input[i]); };
    const size_t size = std::min(byte(2) | byte(3) << 8, input.size() - 4);
    Call(services, kMethods[byte(0) % kMethods.size()], input.subspan(4, size),
         std::min(byte(1), size));
    input = input.subspan(4 + size);
  }
  if (shard.Report(std::nullopt).memory_used > kMemoryLimit) abort();
}

}  // namespace
}  // namespace embank

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  embank::Run(std::as_bytes(std::span(data, size)));
  return 0;
}
