#include "client/batch/pieces.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <absl/functional/function_ref.h>

#include "client/batch/limits.h"
#include "embank/limits.h"

namespace embank::internal {
namespace {

Cut CutOfRun(Plans plans, size_t index, size_t run) {
  const std::span<const size_t> ends = plans[index]->run_ends();
  return {index, run == 0 ? 0 : ends[run - 1], ends[run]};
}

// The pieces get equal work, as far as the limits and the sizes of the cuts allow.
std::vector<Piece> Pack(std::span<const Cut> cuts, Plans plans, size_t shards) {
  const auto load_of = [&](const Cut& cut) { return plans[cut.plan]->LoadOf(cut.end - cut.begin); };
  Load total;
  for (const Cut& cut : cuts) total = total + load_of(cut);
  const size_t work = total.named_bytes;
  const size_t count =
      total.FitsInAPiece() && std::ranges::any_of(plans, &BatchPlan::may_add_rows)
          ? 1
          : std::clamp<size_t>(work / (kLeastRequestWork * shards), 1, kWavePieces);
  std::vector<Piece> pieces;
  Load load;  // Of the last piece.
  for (const Cut& cut : cuts) {
    if (pieces.empty() || load.named_bytes > work / count ||
        !(load + load_of(cut)).FitsInAPiece() || pieces.back().back().plan == cut.plan ||
        std::ssize(pieces.back()) == kMaxRequestParts) {
      pieces.emplace_back();
      load = {};
    }
    pieces.back().push_back(cut);
    load = load + load_of(cut);
  }
  return pieces;
}

bool MakeOneWave(Plans plans, absl::FunctionRef<size_t(size_t)> units_of_plan) {
  Load total;
  for (size_t index = 0; index < plans.size(); ++index) {
    const Load load = plans[index]->LoadOf(units_of_plan(index));
    if (!load.FitsInAPiece()) return false;
    total = total + load;
  }
  return total.ids <= kWavePieces * kPieceIds && total.bytes <= kWavePieces * kPieceBytes &&
         total.named_bytes <= kWavePieces * kMaxRequestBytes;
}

}  // namespace

std::vector<Wave> CutIntoWaves(Plans plans, size_t shards) {
  std::vector<Cut> cuts;
  for (size_t index = 0; index < plans.size(); ++index) {
    const BatchPlan& plan = *plans[index];
    if (!plan.run_ends().empty()) {
      for (size_t run = 0; run < plan.run_ends().size(); ++run) {
        if (const Cut cut = CutOfRun(plans, index, run); cut.begin < cut.end) cuts.push_back(cut);
      }
    } else if (plan.LoadOf(plan.units()).FitsInAPiece()) {
      cuts.push_back({index, 0, plan.units()});
    } else {
      const size_t most = plan.MostUnitsInAPiece();
      for (size_t begin = 0; begin < plan.units(); begin += most)
        cuts.push_back({index, begin, std::min(begin + most, plan.units())});
    }
  }
  std::vector<Wave> waves;
  for (Piece& piece : Pack(cuts, plans, shards)) {
    if (waves.empty() || waves.back().size() == kWavePieces ||
        waves.back().back().back().plan == piece[0].plan)
      waves.emplace_back();
    waves.back().push_back(std::move(piece));
  }
  return waves;
}

std::optional<uint32_t> FewestRuns(Plans plans, Partitioner partitioner) {
  if (MakeOneWave(plans, [&](size_t index) { return plans[index]->units(); })) return 1;
  std::vector<std::vector<size_t>> counts;
  for (const BatchPlan* plan : plans) counts.push_back(plan->CountByPartition(partitioner));
  for (uint32_t runs = 2; runs <= partitioner.partitions(); runs *= 2) {
    const size_t width = partitioner.partitions() / runs;
    bool fit = true;
    for (size_t run = 0; fit && run < runs; ++run) {
      fit = MakeOneWave(plans, [&](size_t index) {
        const size_t* const first = &counts[index][run * width];
        return std::reduce(first, first + width);
      });
    }
    if (fit) return runs;
  }
  return std::nullopt;
}

Wave WaveOfRun(Plans plans, size_t run, size_t shards) {
  std::vector<Cut> cuts;
  cuts.reserve(plans.size());
  for (size_t index = 0; index < plans.size(); ++index) cuts.push_back(CutOfRun(plans, index, run));
  return Pack(cuts, plans, shards);
}

}  // namespace embank::internal
