#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include <embank/queries.h>

namespace embank {

inline constexpr float kNoScore = -std::numeric_limits<float>::infinity();

struct ScoredRow {
  float score;
  int64_t id;

  // Whether it is the better one. A tie goes to the lower ID.
  bool operator<(const ScoredRow& other) const {
    return score > other.score || (score == other.score && id < other.id);
  }
};

// The best `most` of the rows that it is offered, whatever their order.
class BestRows {
 public:
  explicit BestRows(size_t most) : most_(most) {}

  bool is_full() const { return heap_.size() == most_; }
  const ScoredRow& worst() const { return heap_.front(); }
  bool WouldTake(ScoredRow row) const { return !is_full() || row < worst(); }

  void Offer(ScoredRow row) {
    if (!WouldTake(row)) return;
    if (is_full()) {
      std::pop_heap(heap_.begin(), heap_.end());
      heap_.pop_back();
    }
    heap_.push_back(row);
    std::push_heap(heap_.begin(), heap_.end());
  }

  void OfferAll(const BestRows& other) {
    for (const ScoredRow& row : other.heap_) Offer(row);
  }

  std::vector<ScoredRow> Sorted() const {
    std::vector<ScoredRow> rows = heap_;
    std::sort(rows.begin(), rows.end());
    return rows;
  }

 private:
  size_t most_;
  std::vector<ScoredRow> heap_;
};

// Adds `k` rows for each query, the best first, with the ID -1 and kNoScore for those that it
// lacks.
inline void AppendNeighbours(const std::vector<BestRows>& best, size_t k, Neighbours& found) {
  for (const BestRows& own : best) {
    std::vector<ScoredRow> rows = own.Sorted();
    rows.resize(k, {kNoScore, -1});
    for (const ScoredRow& row : rows) {
      found.ids.push_back(row.id);
      found.scores.push_back(row.score);
    }
  }
}

}  // namespace embank
