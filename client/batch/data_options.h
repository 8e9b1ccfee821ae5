#pragma once

#include "common/wire/value_type.h"

namespace embank::internal {

// What lookups and writes need of ClientOptions.
struct DataOptions {
  wire::ValueType value_type;
  bool pool_on_shards;
};

}  // namespace embank::internal
