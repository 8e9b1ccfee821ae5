#include "server/queries/nearest.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/base/status_macros.h"
#include "common/threads/mutex.h"
#include "server/kernels/cpu/screen.h"

namespace embank {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

float ToFloat(double value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value, -kLargest, kLargest));
}

// The one formula for scores.
class Scorer {
 public:
  Scorer(const Search& search, size_t dim) : search_(search), dim_(dim) {
    for (size_t q = 0; q < search.floors.size(); ++q)
      norms_.push_back(std::sqrt(ExactDot(Query(q), Query(q), dim)));
  }

  std::span<const double> norms() const { return norms_; }

  // NaN for a row that is not finite.
  float Score(size_t q, const std::byte* row) const {
    const double dot = ExactDot(Query(q), row, dim_);
    if (!std::isfinite(dot)) return std::numeric_limits<float>::quiet_NaN();
    if (search_.metric == Metric::kDot || dot == 0) return ToFloat(dot) + 0.0F;
    return ToFloat(dot / (norms_[q] * std::sqrt(ExactDot(row, row, dim_)))) + 0.0F;
  }

  // What the screen must let through, if a row is to round to `score` or more.
  float BarFor(size_t q, float score) const {
    const double below = std::nextafter(score, -kInfinity);
    if (norms_[q] == 0) return -kInfinity;
    return std::nextafter(ToFloat(search_.metric == Metric::kDot ? below / norms_[q] : below),
                          -kInfinity);
  }

 private:
  const std::byte* Query(size_t q) const {
    return reinterpret_cast<const std::byte*>(&search_.queries[q * dim_]);
  }

  const Search& search_;
  const size_t dim_;
  std::vector<double> norms_;
};

// One thread's part in a search.
class Finder {
 public:
  Finder(const Search& search, const Scorer& scorer, const cpu::UnitQueries& units)
      : search_(search),
        scorer_(scorer),
        units_(units),
        best_(units.count, BestRows(search.k)),
        bars_(units.count + cpu::UnitQueries::kGroup, kInfinity),
        zeros_(search.k + std::ranges::max(search.excluded, {}, std::ranges::size).size()) {
    for (size_t q = 0; q < units.count; ++q) bars_[q] = scorer.BarFor(q, search.floors[q]);
  }

  void Look(const SweptRows& rows) {
    const auto pass = [&](size_t row, size_t q) {
      Offer(q, {scorer_.Score(q, rows.floats[row]), rows.ids[row]});
    };
    const auto zeros = [&](size_t row) { zeros_.Offer({0, rows.ids[row]}); };
    cpu::Screen(units_, rows.floats, {bars_, pass, zeros});
  }

  const std::vector<BestRows>& Finish() {
    const std::vector<ScoredRow> zeros = zeros_.Sorted();
    for (size_t q = 0; q < best_.size(); ++q) {
      for (size_t i = 0; i < zeros.size() && best_[q].WouldTake(zeros[i]); ++i) Offer(q, zeros[i]);
    }
    return best_;
  }

 private:
  void Offer(size_t q, ScoredRow row) {
    if (!(row.score >= search_.floors[q]) || !best_[q].WouldTake(row) ||
        std::ranges::binary_search(search_.excluded[q], row.id))
      return;
    best_[q].Offer(row);
    if (best_[q].is_full()) bars_[q] = scorer_.BarFor(q, best_[q].worst().score);
  }

  const Search& search_;
  const Scorer& scorer_;
  const cpu::UnitQueries& units_;
  std::vector<BestRows> best_;
  std::vector<float> bars_;
  BestRows zeros_;  // They tie under every query, so only the lowest IDs can matter.
};

}  // namespace

absl::StatusOr<std::vector<BestRows>> FindNearest(Sweep& sweep, const Search& search) {
  const Scorer scorer(search, sweep.table().format().dim);
  const cpu::UnitQueries units(search.queries, scorer.norms(), search.metric);
  std::vector<BestRows> best(units.count, BestRows(search.k));
  Mutex mutex;
  EMBANK_RETURN_IF_ERROR(sweep.Run([&] {
    Finder finder(search, scorer, units);
    sweep.Visit([&](const SweptRows& rows) { finder.Look(rows); });
    const std::vector<BestRows>& found = finder.Finish();
    MutexLock lock(mutex);
    for (size_t q = 0; q < best.size(); ++q) best[q].OfferAll(found[q]);
  }));
  return best;
}

}  // namespace embank
