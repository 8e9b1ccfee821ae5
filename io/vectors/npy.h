// The header of NumPy's .npy files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "io/base/input.h"
#include "io/base/number_types.h"

namespace embank::io::npy {

inline constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  const NumberType* type = nullptr;
  bool big_endian = false;
  bool by_columns = false;
  std::vector<int64_t> shape;
  std::optional<DType> scaled = {};  // A row is bytes in this type's form, which end with a scale.
};

// Of any version. It leaves `input` at the first number.
absl::StatusOr<Header> ReadHeader(Input& input);

// For floats of 2 or 4 bytes, by rows.
std::string Compose(int64_t rows, int64_t dim, int64_t number_bytes = 4);

}  // namespace embank::io::npy
