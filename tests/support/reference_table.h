#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include <embank/table.h>

namespace embank::test {

// A table as docs/tables.md defines it, in plain loops that share no code with embank. Its weights
// are always float32.
class ReferenceTable {
 public:
  using Ids = std::vector<int64_t>;
  using Floats = std::vector<float>;

  ReferenceTable(const TableSpec& spec, Floats first_weights);

  Floats& weights() { return weights_; }
  int64_t step() const { return step_; }

  Floats Lookup(const Ids& ids) const;
  Floats LookupBags(const Ids& ids, const Bags& bags) const;
  void Assign(const Ids& ids, const Floats& values);
  void Update(const Ids& ids, const Floats& gradients, std::optional<double> lr);

  // For a growing table. The first two return how many rows they removed.
  int64_t Delete(const Ids& ids);
  int64_t Evict(int64_t idle_steps);
  Ids Written() const;

  // For a table with max_rows. `keys` has the table's ID for each of the model's rows.
  void SetPartitions(int64_t partitions, Ids keys);
  bool Takes(const Ids& ids) const;  // Whether a write of these is within the shares.
  int64_t removed_rows() const { return removed_rows_; }

  // The gradient of each ID, given that of each bag.
  Floats SpreadOverBags(const Ids& ids, const Bags& bags, const Floats& gradients) const;

 private:
  void Step(const SGD& optimizer, size_t row, const Floats& g, double lr);
  void Step(const Adagrad& optimizer, size_t row, const Floats& g, double lr);
  void Step(const RowWiseAdagrad& optimizer, size_t row, const Floats& g, double lr);
  void Step(const SparseAdam& optimizer, size_t row, const Floats& g, double lr);
  void Step(const RowWiseAdam& optimizer, size_t row, const Floats& g, double lr);
  void Step(const FTRL& optimizer, size_t row, const Floats& g, double lr);
  Floats Decayed(size_t row, Floats g, double decay) const;

  int64_t PartitionOf(int64_t id) const;
  size_t ShareOf(int64_t partition) const;
  void MakeRoomFor(const Ids& written);

  const Optimizer optimizer_;
  const int64_t max_rows_;
  const size_t dim_;
  const Floats first_weights_;
  const float first_square_;
  Floats weights_;
  Floats squares_;  // Adagrad's s, Adam's v and FTRL's n.
  Floats momenta_;  // Adam's m and FTRL's z.
  int64_t step_ = 0;
  std::map<int64_t, int64_t> written_;  // The step in which each row last was.
  int64_t partitions_ = 0;
  Ids keys_;
  int64_t removed_rows_ = 0;
};

}  // namespace embank::test
