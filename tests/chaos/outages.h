// The faults that make a cluster with two copies fail over.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <set>
#include <string>
#include <utility>

#include <embank/cluster_status.h>

#include "tests/chaos/dice.h"
#include "tests/chaos/flags.h"
#include "tests/chaos/node.h"

namespace embank::test {

// Returns the status once every partition has had two copies for a whole lease, by when no earlier
// fault can still drop a copy. Unless `members` is empty, just those must be ready all that time.
// Throws if that takes longer than kPatience.
ClusterStatus AwaitProtection(const Words& addresses, absl::Duration lease,
                              const std::set<std::string>& members = {});

class Outages {
 public:
  static constexpr std::array kKinds = {"kills", "coordinator kills", "long freezes"};

  Outages(const Flags& flags, std::deque<Node>& nodes, std::function<void(const std::string&)> log)
      : flags_(flags), nodes_(nodes), log_(std::move(log)) {}

  // Waits for protection, takes one member out, and brings it back: blank, or thawed. Returns the
  // kind. No other fault may be under way, since the two could take both copies of a partition.
  std::string InflictOne(Dice& dice);

 private:
  Node& AwaitVictim(Dice& dice, const std::string& kind);

  const Flags& flags_;
  std::deque<Node>& nodes_;
  const std::function<void(const std::string&)> log_;
  Words deck_;
};

}  // namespace embank::test
