// The header of NumPy's .npy files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "io/base/input.h"
#include "io/base/number_types.h"

namespace embank::io::npy {

inline constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  const NumberType* type = nullptr;
  bool big_endian = false;
  bool by_columns = false;
  std::vector<int64_t> shape;
};

// Of any version. It leaves `input` at the first number.
absl::StatusOr<Header> ReadHeader(Input& input);

// For float32 by rows.
std::string Compose(int64_t rows, int64_t dim);

}  // namespace embank::io::npy
