#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "server/cuts/change_log.h"

namespace embank {

// The log that began at a cut.
struct Interval {
  uint64_t since;
  std::shared_ptr<ChangeLog> log;
};

// All that closed logs have, which follow each other.
class ChangesIn {
 public:
  explicit ChangesIn(std::span<const Interval> intervals) : intervals_(intervals) {}

  bool Has(uint32_t partition, uint64_t position) const {
    return std::ranges::any_of(
        intervals_, [&](const Interval& one) { return one.log->Has(partition, position); });
  }

  // The parts of `within` that they have, in order and none twice.
  std::vector<PositionRange> Ranges(uint32_t partition, PositionRange within) const {
    std::vector<PositionRange> all;
    for (const Interval& one : intervals_) one.log->AppendRanges(partition, within, all);
    if (intervals_.size() == 1) return all;
    std::ranges::sort(all, {}, &PositionRange::first);
    std::vector<PositionRange> merged;
    for (const PositionRange& range : all) {
      if (!merged.empty() && range.first <= merged.back().last) {
        merged.back().last = std::max(merged.back().last, range.last);
      } else {
        merged.push_back(range);
      }
    }
    return merged;
  }

  // Appends up to `most` of a partition's removed keys, passing over the first `cursor`. Returns
  // the next cursor, or nothing at the end.
  std::optional<uint64_t> ListRemoved(uint32_t partition, uint64_t cursor, size_t most,
                                      std::vector<int64_t>& ids) const {
    uint64_t before = 0;
    for (const Interval& one : intervals_) {
      const std::span<const int64_t> removed = one.log->removed(partition);
      for (; cursor < before + removed.size(); ++cursor, --most) {
        if (most == 0) return cursor;
        ids.push_back(removed[cursor - before]);
      }
      before += removed.size();
    }
    return std::nullopt;
  }

 private:
  std::span<const Interval> intervals_;
};

}  // namespace embank
