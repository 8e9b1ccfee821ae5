#include "io/vectors/matrix_reader.h"

#include <algorithm>
#include <cmath>

#include <embank/limits.h>

#include "common/base/text.h"
#include "common/rows/row_ops.h"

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

std::optional<std::string> FindNotFinite(std::span<const float> rows, int64_t dim,
                                         int64_t first_row) {
  if (std::isfinite(MaxMagnitude(rows))) return std::nullopt;
  const auto bad =
      std::find_if(rows.begin(), rows.end(), [](float value) { return !std::isfinite(value); });
  const int64_t index = bad - rows.begin();
  return absl::StrCat("row ", first_row + index / dim, ", column ", index % dim, " is ",
                      std::isnan(*bad) ? "NaN" : "infinite, or too large for float32");
}

}  // namespace embank::io
