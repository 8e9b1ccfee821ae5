#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>
#include <embank/files.h>
#include <embank/id_plan.h>
#include <embank/mirror.h>
#include <embank/pending.h>
#include <embank/queries.h>
#include <embank/table_spec.h>

namespace embank {

namespace internal {
class Connection;
struct TableAccess;
struct TableState;

struct ScanPlace {
  uint64_t generation = 0;
  uint64_t epoch = 0;
  std::vector<bool> scanned;  // For each partition.
  bool ended = false;
  uint32_t partition = 0;
  uint64_t cursor = 0;
};
}  // namespace internal

enum class BagMode { kSum = 1, kMean };

// Splits a list of IDs into bags, as torch.nn.EmbeddingBag does. An empty bag pools to zeros.
struct Bags {
  absl::Span<const int64_t> offsets = {};           // Each bag's first position, starting at 0.
  BagMode mode = {};                                // Required.
  absl::Span<const float> per_sample_weights = {};  // A factor for each ID. With kSum only.
  bool include_last_offset = false;                 // `offsets` ends with the number of IDs.
};

struct UpdateOptions {
  std::optional<double> lr = {};     // Replaces the table's rate for this update.
  std::optional<double> beta1 = {};  // The same for the first of an Adam's betas.
};

class Client;

// What is not set is as in the table that is copied.
struct CopyOptions {
  const Client* to = nullptr;
  std::optional<int64_t> rows = {};  // No fewer. The new ones start with their initial values.
  std::optional<DType> dtype = {};
  // Frozen if the dtype needs that. With the same kind, the copy keeps the state and the step.
  std::optional<Optimizer> optimizer = {};
  bool replace = false;  // Drops a table of that name, once the copy is whole.
  Progress progress = {};
  std::optional<int64_t> max_rows = {};  // 0 for no bound. Under a lower one the oldest rows go.
  Notes on_note = {};
};

// Rows of a table, with their IDs.
struct StoredRows {
  std::vector<int64_t> ids;
  std::vector<float> rows;
};

// Goes through the rows that a table stores, in no useful order. Under concurrent writes it meets
// each row that stays stored exactly once. Use it from one thread at a time.
class Scanner {
 public:
  // Some more rows; none at the end. After a failure it may be called again.
  absl::StatusOr<StoredRows> Next();

 private:
  friend class Table;
  Scanner(std::shared_ptr<internal::Connection> connection,
          std::shared_ptr<internal::TableState> table, int64_t batch_size);

  std::shared_ptr<internal::Connection> connection_;
  std::shared_ptr<internal::TableState> table_;
  int64_t batch_size_;
  internal::ScanPlace place_;
};

// A handle on one table, from Client::CreateTable or Client::OpenTable. Cheap to copy and safe
// across threads.
//
// Rows are float32, one after another: n rows are n * dim() floats. IDs may repeat and come in any
// order. A call with bad input changes nothing, and fails with OUT_OF_RANGE for an ID or
// INVALID_ARGUMENT for anything else. A write that succeeds was applied exactly once; for one that
// fails, see MaybeApplied.
class Table {
 public:
  const TableSpec& spec() const;
  const std::string& name() const { return spec().name; }
  int64_t rows() const { return spec().rows; }  // May be kAnyKey.
  int64_t dim() const { return spec().dim; }

  // The same for all handles on this table. One that later takes its name has another.
  uint64_t id() const;

  // The number of updates, and the number of rows that take memory, as far as this client has
  // heard. Refresh asks the shards.
  int64_t step() const;
  int64_t stored_rows() const;
  absl::Status Refresh() const;

  // Whether a restore has filled it. Its rows may then come from a table with another id().
  bool was_restored() const;

  // A handle on the same table, whose lookups and updates keep their plan in `plan`.
  Table WithPlan(const IdPlan& plan) const;

  // A handle on the same table, whose calls take and write rows that start `floats` apart, and not
  // end to end. With the sum of several tables' dims, each has its own columns of one
  // [batch, sum of dims] matrix: give it that matrix from its first column on.
  Table WithStride(int64_t floats) const;

  // Writes a row to `out` for each ID. It sees every write acknowledged before it began.
  absl::Status Lookup(absl::Span<const int64_t> ids, absl::Span<float> out) const;

  // Takes one optimizer step, with a row of `gradients` for each ID. A repeated ID's are summed.
  absl::Status Update(absl::Span<const int64_t> ids, absl::Span<const float> gradients,
                      UpdateOptions options = {}) const;

  // Overwrites weights. Optimizer state and the step stay, and a repeated ID takes its last row.
  absl::Status Assign(absl::Span<const int64_t> ids, absl::Span<const float> values) const;

  // Writes a row to `out` for each bag.
  absl::Status LookupBags(absl::Span<const int64_t> ids, const Bags& bags,
                          absl::Span<float> out) const;

  // Takes one optimizer step, given the gradient of each row that LookupBags wrote.
  absl::Status UpdateBags(absl::Span<const int64_t> ids, const Bags& bags,
                          absl::Span<const float> gradients, UpdateOptions options = {}) const;

  // The next two remove rows from a growing table, and return how many. A removed row reads as its
  // initial value, and starts again with fresh optimizer state. IDs that are not stored are passed
  // over.
  absl::StatusOr<int64_t> Delete(absl::Span<const int64_t> ids) const;
  // Removes the rows that none of the last `idle_steps` updates has named, and that have not been
  // assigned since before those.
  absl::StatusOr<int64_t> Evict(int64_t idle_steps) const;

  // Its batches have at most `batch_size` rows.
  Scanner Scan(int64_t batch_size = 65'536) const;

  // The IDs of all the stored rows, in ascending order. It fetches no rows.
  absl::StatusOr<std::vector<int64_t>> Keys() const;

  // The `k` stored rows that score highest against each of `queries`, which are rows of dim()
  // floats. It is exact, and the same on any shards: docs/serving.md has the formula. A tie goes to
  // the lower ID.
  absl::StatusOr<Neighbours> Nearest(absl::Span<const float> queries, int64_t k,
                                     const NearestOptions& options = {}) const;

  absl::StatusOr<TableStats> Stats() const;

  // Makes a table from a snapshot of this one, after this client's background writes.
  absl::StatusOr<Table> Copy(const std::string& name, const CopyOptions& options = {}) const;

  // It sends nothing yet. `to` is of another cluster, and the dtype is by default this table's.
  absl::StatusOr<Mirror> MirrorTo(const Client& to, std::optional<DType> dtype = {}) const;

  // Writes its weights to a file that appears whole or not at all.
  absl::Status Export(const std::filesystem::path& path, const ExportOptions& options = {}) const;

  // Lookups, updates and assignments in the background.
  Pending LookupAsync(absl::Span<const int64_t> ids, absl::Span<float> out) const;
  Pending UpdateAsync(absl::Span<const int64_t> ids, absl::Span<const float> gradients,
                      UpdateOptions options = {}) const;
  Pending AssignAsync(absl::Span<const int64_t> ids, absl::Span<const float> values) const;
  Pending LookupBagsAsync(absl::Span<const int64_t> ids, const Bags& bags,
                          absl::Span<float> out) const;
  Pending UpdateBagsAsync(absl::Span<const int64_t> ids, const Bags& bags,
                          absl::Span<const float> gradients, UpdateOptions options = {}) const;

 private:
  friend struct internal::TableAccess;
  Table(std::shared_ptr<internal::Connection> connection,
        std::shared_ptr<internal::TableState> state);

  std::shared_ptr<internal::Connection> connection_;
  std::shared_ptr<internal::TableState> state_;
  std::optional<IdPlan> plan_;
  int64_t stride_ = 0;
};

// Whether a failed write, creation or drop may have taken effect, wholly or on some shards. If not,
// it changed nothing.
bool MaybeApplied(const absl::Status& status);

}  // namespace embank
