#include "io/vectors/source_reader.h"

#include <algorithm>
#include <utility>

#include <embank/limits.h>

#include "common/base/portable.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "io/vectors/repeats.h"

namespace embank::io {
namespace {

class SourceReader final : public MatrixReader {
 public:
  SourceReader(const ImportSource& source, std::string table)
      : source_(source),
        table_(std::move(table)),
        shape_{.rows = source.rows, .dim = source.dim, .has_ids = source.has_ids} {}

  const MatrixShape& shape() const override { return shape_; }

  absl::Status Check() const {
    if (shape_.rows < 1 || !source_.next) return Refuse("there are no rows to import");
    if (shape_.dim >= 1 && shape_.dim <= kMaxDim) return absl::OkStatus();
    return Refuse("the rows have ", shape_.dim, " numbers, and a table's have 1 to ", kMaxDim);
  }

  absl::Status Read(size_t count, Vectors& vectors) override {
    EMBANK_RETURN_IF_ERROR(Refill());
    if (batch_.values.empty())
      return Refuse(Plural(shape_.rows, "row"), " should come, but they end after ", rows_read_);
    count = std::min(count, batch_.values.size() / shape_.dim);
    Move(count * shape_.dim, batch_.values, vectors.values);
    Move(shape_.has_ids ? count : 0, batch_.ids, vectors.ids);
    if (const auto problem = FindNotFinite(vectors.values, shape_.dim, rows_read_))
      return Refuse(*problem);
    rows_read_ += static_cast<int64_t>(count);
    for (const int64_t id : vectors.ids) {
      EMBANK_ASSIGN_OR_RETURN(const bool again, repeats_.Add(SplitMix64(id)));
      if (again && repeated_++ == 0) example_ = absl::StrCat(", such as ", id);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> Finish() override {
    EMBANK_RETURN_IF_ERROR(Refill());
    if (!batch_.values.empty())
      return Refuse("more follows the ", Plural(shape_.rows, "row"), " that should come");
    EMBANK_ASSIGN_OR_RETURN(const int64_t late, repeats_.CountTheRest());
    if (repeated_ + late == 0) return std::vector<std::string>();
    return std::vector{absl::StrCat("table ", Quote(table_), ": ", Plural(repeated_ + late, "ID"),
                                    " came again and replaced the earlier row", example_)};
  }

 private:
  template <typename... Words>
  absl::Status Refuse(const Words&... problem) const {
    return AboutTable(table_, absl::InvalidArgumentError(absl::StrCat(problem...)));
  }

  template <typename T>
  static void Move(size_t count, absl::Span<const T>& from, std::vector<T>& to) {
    to.assign(from.begin(), from.begin() + count);
    from.remove_prefix(count);
  }

  absl::Status Refill() {
    if (!batch_.values.empty()) return absl::OkStatus();
    EMBANK_ASSIGN_OR_RETURN(batch_, source_.next());
    const size_t rows = batch_.values.size() / shape_.dim;
    if (rows * shape_.dim == batch_.values.size() &&
        batch_.ids.size() == (shape_.has_ids ? rows : 0))
      return absl::OkStatus();
    return Refuse("the batch at row ", rows_read_, " has ", batch_.values.size(), " numbers and ",
                  batch_.ids.size(), " IDs, but a row has ", Plural(shape_.dim, "number"),
                  shape_.has_ids ? " and an ID" : " and no ID");
  }

  const ImportSource& source_;
  const std::string table_;
  const MatrixShape shape_;
  ImportSource::Batch batch_;  // What is left of it.
  int64_t rows_read_ = 0;
  Repeats repeats_;
  int64_t repeated_ = 0;
  std::string example_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MatrixReader>> OpenSource(const ImportSource& source,
                                                         const std::string& table) {
  auto reader = std::make_unique<SourceReader>(source, table);
  EMBANK_RETURN_IF_ERROR(reader->Check());
  return reader;
}

}  // namespace embank::io
