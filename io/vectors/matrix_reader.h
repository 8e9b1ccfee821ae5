// What the readers of all formats have in common. They read a file a batch of rows at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/table_spec.h>

#include "io/base/input.h"

namespace embank::io {

// Consecutive rows of a file.
struct Vectors {
  std::vector<float> values;
  std::vector<std::string> words;  // If the file has them, as with the IDs.
  std::vector<int64_t> ids;
  // Or empty: the rows in the form of MatrixShape::dtype, if that has a scale. Quantizing `values`
  // again would change their last bits.
  std::vector<std::byte> stored = {};
};

struct MatrixShape {
  int64_t rows = 0;
  int64_t dim = 0;
  bool has_words = false;
  bool has_ids = false;
  DType dtype = DType::kFloat32;  // A reader sets it only if it has a scale.
};

// What the caller knows about a file. The first four are as in ImportOptions.
struct ReadOptions {
  std::string tensor = {};
  std::optional<bool> header = {};
  std::optional<bool> has_words = {};
  bool words_are_ids = false;
  int64_t likely_dim = 0;  // If not 0, it tells whether a first column of numbers is words.
};

// A mistake in the file is INVALID_ARGUMENT, and the message gives the file, the place and the
// cause.
class MatrixReader {
 public:
  virtual ~MatrixReader() = default;

  // It has at least one row, and a dim that a table can have.
  virtual const MatrixShape& shape() const = 0;

  // The next `count` rows, all finite; or fewer, but at least one, if their words are long. No more
  // may be asked for than there are.
  virtual absl::Status Read(size_t count, Vectors& vectors) = 0;

  // After the last row: checks the rest of the file, and returns warnings about it.
  virtual absl::StatusOr<std::vector<std::string>> Finish() = 0;
};

// Refuses a shape that no table has, or that the rest of `input` is too short for if a row takes at
// least `fixed_bytes` and each of its numbers `number_bytes`. The message starts with `place`.
absl::Status CheckShape(const Input& input, const std::string& place, const MatrixShape& shape,
                        int64_t number_bytes, int64_t fixed_bytes);

// Says where `rows`, which start with row `first_row`, first have a number that is not finite.
std::optional<std::string> FindNotFinite(std::span<const float> rows, int64_t dim,
                                         int64_t first_row);

}  // namespace embank::io
