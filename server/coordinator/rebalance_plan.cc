#include "server/coordinator/rebalance_plan.h"

#include <algorithm>
#include <tuple>

#include "common/base/portable.h"

namespace embank {
namespace {

// Hands each partition in turn to the shard that it leaves least full, which makes the fullest
// shard as empty as can be. A tie goes to one that has such a partition already.
std::vector<size_t> Shares(size_t partitions, std::span<const int64_t> weights,
                           const std::vector<std::vector<uint32_t>>& held) {
  std::vector<size_t> shares(weights.size());
  std::vector<size_t> heap;
  for (size_t shard = 0; shard < weights.size(); ++shard) {
    if (weights[shard] == 0) continue;
    shares[shard] = 1;
    heap.push_back(shard);
  }
  const auto comes_later = [&](size_t a, size_t b) {
    const auto rank = [&](size_t one, size_t other) {
      return std::tuple(static_cast<__int128_t>(shares[one] + 1) * weights[other],
                        held[one].size() <= shares[one], one);
    };
    return rank(a, b) > rank(b, a);
  };
  std::make_heap(heap.begin(), heap.end(), comes_later);
  for (size_t given = heap.size(); given < partitions; ++given) {
    std::pop_heap(heap.begin(), heap.end(), comes_later);
    ++shares[heap.back()];
    std::push_heap(heap.begin(), heap.end(), comes_later);
  }
  return shares;
}

}  // namespace

std::vector<PlannedMove> PlanMoves(std::span<const uint32_t> owners,
                                   std::span<const int64_t> weights) {
  std::vector<std::vector<uint32_t>> held(weights.size());
  for (uint32_t partition = 0; partition < owners.size(); ++partition)
    held[owners[partition]].push_back(partition);
  const std::vector<size_t> shares = Shares(owners.size(), weights, held);

  std::vector<PlannedMove> moves;
  uint32_t to = 0;
  for (uint32_t from = 0; from < held.size(); ++from) {
    if (held[from].size() <= shares[from]) continue;
    // Scattered ones go, so that neighbouring IDs stay on different shards and under different
    // locks.
    std::sort(held[from].begin(), held[from].end(),
              [](uint32_t a, uint32_t b) { return SplitMix64(a) < SplitMix64(b); });
    for (; held[from].size() > shares[from]; held[from].pop_back()) {
      while (held[to].size() >= shares[to]) ++to;
      held[to].push_back(held[from].back());
      moves.push_back({held[from].back(), from, to});
    }
  }
  return moves;
}

}  // namespace embank
