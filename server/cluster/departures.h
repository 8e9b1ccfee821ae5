#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <absl/container/flat_hash_set.h>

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
  // for that, but not for long. Their memory goes to `heir`, unless that is null.
  void Free(Tables tables, const Holdings& next, const std::shared_ptr<Reservation>& heir);

  // Whether a table with this ID had such clients. They may come back to a restored one.
  bool HadUnfencedClients(uint64_t table_id) const { return unfenced_.contains(table_id); }
  void ForgetUnfencedClients() { unfenced_.clear(); }

  // Whether all tables so far have been freed.
  bool AreOver();

 private:
  Rounds& rounds_;
  Cuts& cuts_;
  std::vector<std::weak_ptr<StoredTable>> lingering_;
  absl::flat_hash_set<uint64_t> unfenced_;
};

}  // namespace embank
