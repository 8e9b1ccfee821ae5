#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/wire/message.h"

namespace embank {

// What a shard of a cluster with two copies saves, beside what every shard does.
struct SavedCopyState {
  std::string state;                        // A SavedCopies of shard.proto.
  std::vector<uint32_t> partitions = {};    // Of which it has a whole copy.
  std::vector<wire::Message> entries = {};  // That it has sent, but not applied.
};

}  // namespace embank
