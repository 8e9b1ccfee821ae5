#pragma once

#include <cstddef>

#include <absl/status/status.h>

#include "common/threads/deadline.h"
#include "server/moves/packer.h"
#include "server/writes/committer.h"

namespace embank {

// Ships the rows that are written while a partition is being copied, and slows the writers if it
// must. Make it just before the first rows go, because it measures how fast they do.
class CatchUp {
 public:
  CatchUp(Packer& packer, Committer& committer) : packer_(packer), committer_(committer) {}

  // Returns when the rest can go in a short pause. After a pause that is called off, call it again.
  absl::Status UntilLittleIsLeft();

 private:
  Packer& packer_;
  Committer& committer_;
  const Deadline started_ = Clock::now();
};

}  // namespace embank
