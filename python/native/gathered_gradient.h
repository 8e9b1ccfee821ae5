#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/base/buffer.h"
#include "embank/client.h"
#include "python/native/feature.h"
#include "python/native/row_sum.h"

namespace embank::python {

// The gradient of a feature's answer, where autograd has it.
struct OutputGradient {
  std::shared_ptr<const Feature> feature;
  const float* values;
  int64_t stride;  // In floats, from one row to the next.
};

// What backward passes have gathered for one table. It stands for a row for each distinct ID, and
// keeps a row for each bag where the lookup was pooled.
//
// It stays pooled only while no sum can overflow. So a NaN or an infinity is always in its rows.
// Copies share the values, which only Scale changes.
class GatheredGradient {
 public:
  explicit GatheredGradient(size_t dim) : dim_(dim) {}

  size_t dim() const { return dim_; }
  bool is_pooled() const { return !pooled_.empty(); }
  bool is_finite() const;
  size_t CountDistinct() const;

  void Add(std::span<const OutputGradient> gradients);
  void Scale(float factor);

  // Turns it all into rows.
  void SumBags();

  // These are all of it unless it is pooled.
  const RowSum::Result& rows() const { return *rows_; }
  // For those rows. They are copied, unless they are its own, which have been written to.
  void SetValues(std::span<const float> values);

  void AppendItems(const Table& table, UpdateOptions options, std::vector<UpdateItem>& items) const;

 private:
  struct PooledTerm {
    std::shared_ptr<const Feature> feature;
    Buffer values;  // A row for each bag.
    double bound;   // No sum of them is larger.
  };

  std::optional<PooledTerm> Keep(const OutputGradient& gradient) const;
  void AddToRows(std::span<const OutputGradient> gradients);
  double Bound() const;

  size_t dim_;
  std::shared_ptr<RowSum::Result> rows_ =
      std::make_shared<RowSum::Result>(RowSum::Result{{}, AllocateBuffer(0)});
  std::optional<IdPlan> plan_;  // Spares the update a search for repeats.
  std::vector<PooledTerm> pooled_;
};

}  // namespace embank::python
