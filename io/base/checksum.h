#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <string>
#include <vector>

#include <absl/strings/str_format.h>

#include "io/base/system.h"

namespace embank::io {

// XXH3 of 64 bits, in 16 hexadecimal digits, of `parts` end to end.
inline std::string Checksum(const std::vector<Bytes>& parts) {
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (Bytes part : parts) XXH3_64bits_update(&state, part.data(), part.size());
  return absl::StrFormat("%016x", XXH3_64bits_digest(&state));
}

}  // namespace embank::io
