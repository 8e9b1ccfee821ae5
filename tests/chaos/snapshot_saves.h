#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <embank/client.h>

#include "tests/chaos/ledger.h"
#include "tests/support/reference_table.h"
#include "tests/support/scratch_directory.h"

namespace embank::test {

// Incremental saves in the background, of a table that one trainer keeps a model of and of a table
// that many train. It checks each by restoring it elsewhere, and throws if it is wrong.
class SnapshotSaves {
 public:
  static constexpr int kMostAtOnce = 3;

  SnapshotSaves(Client client, Client restorer, std::string modelled, const Ledger& shared,
                int64_t replicas)
      : client_(std::move(client)),
        restorer_(std::move(restorer)),
        modelled_(std::move(modelled)),
        shared_(shared),
        can_fail_over_(replicas == 2) {}

  bool is_idle() const { return started_.empty(); }

  // The checkpoint must hold the model as it is now.
  void Start(ReferenceTable& model);

  // Once all that were started have ended, checks them, and says for each what it turned out to be.
  std::vector<std::string> CheckIfEnded();

 private:
  struct Started {
    std::string path;
    Floats weights;
    int64_t stored_rows;
    int64_t step;
    Ledger::Counts least;
    Pending pending = {};
    Ledger::Counts most = {};
  };

  std::string Check(Started& save) const;

  const Client client_;
  const Client restorer_;
  const std::string modelled_;
  const Ledger& shared_;
  const bool can_fail_over_;
  const ScratchDirectory folder_;
  int64_t count_ = 0;
  std::vector<Started> started_;
};

}  // namespace embank::test
