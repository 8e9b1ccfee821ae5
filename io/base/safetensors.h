// The header of a safetensors file: its length in 8 bytes, and then JSON.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

namespace embank::io::safetensors {

inline constexpr size_t kLengthBytes = 8;
inline constexpr uint64_t kMostHeaderBytes = uint64_t{4} << 20;

// The names of a table's rows, and of their IDs if it has only some, in the files that embank
// writes.
inline constexpr char kWeights[] = "weights";
inline constexpr char kIds[] = "ids";
// In the metadata of a file whose kIds say which rows it has.
inline constexpr char kHasIds[] = "embank.has_ids";

// In that of a file whose kWeights are bytes, with each row's scale: the table's dtype.
inline constexpr char kDType[] = "embank.dtype";

struct Tensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  int64_t bytes = 0;
  int64_t begin = 0;  // From the end of the header.
};

struct Header {
  std::vector<Tensor> tensors;
  std::map<std::string, std::string> metadata;

  const Tensor* Find(std::string_view name) const;
};

// kWeights for one row of a table, so without the first size.
Tensor RowOfWeights(DType dtype, int64_t dim);
void NoteDType(DType dtype, Header& header);  // If that tensor's own type does not tell it.

// The header with its length before it. The tensors must follow in order; `begin` is ignored.
std::string Compose(const Header& header);

// `text` is the JSON, without its length. A tensor of a type that number_types.h knows has exactly
// the bytes that its shape calls for.
absl::StatusOr<Header> Parse(std::string_view text);

}  // namespace embank::io::safetensors
