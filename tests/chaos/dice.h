#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include <absl/time/time.h>

#include "tests/support/test_cluster.h"

namespace embank::test {

// One thread's random choices.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  bool OneIn(int64_t times) { return Below(times) == 0; }
  absl::Duration UpTo(int64_t milliseconds) { return absl::Milliseconds(1 + Below(milliseconds)); }
  absl::Duration UpTo(absl::Duration most) { return UpTo(absl::ToInt64Milliseconds(most)); }

  Ids Batch(int64_t rows) {
    Ids ids(OneIn(8) ? Below(3) : Below(rows / 32 + 64));  // A small one leaves shards out.
    for (int64_t& id : ids) id = Below(rows);
    return ids;
  }

  template <typename T>
  std::vector<T> Shuffled(std::vector<T> items) {
    std::shuffle(items.begin(), items.end(), engine_);
    return items;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace embank::test
