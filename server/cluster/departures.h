#pragma once

#include <memory>
#include <vector>

#include "server/cluster/holdings.h"
#include "server/cuts/cuts.h"
#include "server/groups/rounds.h"

namespace embank {

// Sees to it that the tables which a shard no longer lists give their memory back, whatever still
// refers to them. Not thread-safe.
class Departures {
 public:
  Departures(Rounds& rounds, Cuts& cuts) : rounds_(rounds), cuts_(cuts) {}

  // Ends what waits on `tables`, and frees each once the calls in flight are done with it. It waits
  // for that, but not for long. Their memory goes to the credit of `next`, if that has one. Returns
  // whether any had unfenced clients.
  bool Free(Tables tables, const Holdings& next);

  // Whether all tables so far have been freed.
  bool AreOver();

 private:
  Rounds& rounds_;
  Cuts& cuts_;
  std::vector<std::weak_ptr<StoredTable>> lingering_;
};

}  // namespace embank
