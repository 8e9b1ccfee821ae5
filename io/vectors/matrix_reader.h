// Reads vectors from a file in any format that embank imports, a batch at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "io/base/input.h"

namespace embank::io {

// Consecutive rows of a file.
struct Vectors {
  std::vector<float> values;
  std::vector<std::string> words;  // If the file has them, as with the IDs.
  std::vector<int64_t> ids;
};

struct MatrixShape {
  int64_t rows = 0;
  int64_t dim = 0;
  bool has_words = false;
  bool has_ids = false;
};

// Whatever cannot be right is INVALID_ARGUMENT, with the file, the place and the cause.
class MatrixReader {
 public:
  virtual ~MatrixReader() = default;

  // It has at least one row, and a dim that a table can have.
  virtual const MatrixShape& shape() const = 0;

  // The next `count` rows, all finite; or fewer, but at least one, if their words are long. No more
  // may be asked for than there are.
  virtual absl::Status Read(size_t count, Vectors& vectors) = 0;

  // After the last row: checks the rest of the file, and returns what is odd about it.
  virtual absl::StatusOr<std::vector<std::string>> Finish() = 0;
};

// Tells the format from the content. `tensor` picks among those of a safetensors file, or is empty.
absl::StatusOr<std::unique_ptr<MatrixReader>> OpenMatrix(const Path& path,
                                                         const std::string& tensor);

// For the readers: refuses a shape that no table has, or that the rest of `input` has no room for
// if a row takes at least `fixed_bytes` and each of its numbers `number_bytes`. The message starts
// with `place`.
absl::Status CheckShape(const Input& input, const std::string& place, const MatrixShape& shape,
                        int64_t number_bytes, int64_t fixed_bytes);

}  // namespace embank::io
