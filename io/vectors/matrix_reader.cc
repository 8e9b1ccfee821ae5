#include "io/vectors/matrix_reader.h"

#include <embank/limits.h>

#include "common/base/text.h"

namespace embank::io {

absl::Status CheckShape(const Input& input, const std::string& place, const MatrixShape& shape,
                        int64_t number_bytes, int64_t fixed_bytes) {
  if (shape.rows < 1) return input.Refuse(place, "it has no rows");
  if (shape.dim < 1 || shape.dim > kMaxDim) {
    return input.Refuse(place, "its rows have ", shape.dim, " numbers, and a table's have 1 to ",
                        kMaxDim);
  }
  const int64_t row_bytes = shape.dim * number_bytes + fixed_bytes;
  if (row_bytes == 0 || shape.rows <= input.MostRemaining() / row_bytes) return absl::OkStatus();
  return input.Refuse(place, "its header promises ", Plural(shape.rows, "row"), " of ",
                      Plural(shape.dim, "number"), ", which take at least ",
                      FormatBytes(static_cast<double>(shape.rows) * static_cast<double>(row_bytes)),
                      ", but ", input.gzipped() ? "at most " : "only ",
                      FormatBytes(static_cast<double>(input.MostRemaining())), " follow");
}

}  // namespace embank::io
