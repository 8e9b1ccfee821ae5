#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/batch/distinct_ids.h"
#include "common/base/buffer.h"
#include "embank/id_plan.h"

namespace embank::python {

// Adds up gradients by ID, in the order in which they were appended. Unlike the client, it lets NaN
// and infinity through, for a loss scaler to find.
class RowSum {
 public:
  struct Result {
    std::vector<int64_t> ids;  // Each once, in order of first appearance.
    Buffer values;
    float largest = 0;  // Of the values' magnitudes; NaN or infinite if any is.
    std::shared_ptr<const internal::DistinctIds> distinct = nullptr;  // Of what was appended.
  };

  // The row must outlive this.
  void Append(int64_t id, const float* row) {
    ids_.push_back(id);
    rows_.push_back(reinterpret_cast<const std::byte*>(row));
    if (!scales_.empty()) scales_.push_back(1);
  }

  void Append(int64_t id, const float* row, float scale) {
    scales_.resize(ids_.size(), 1);
    ids_.push_back(id);
    rows_.push_back(reinterpret_cast<const std::byte*>(row));
    scales_.push_back(scale);
  }

  void ReserveMore(size_t count);

  // `plan` spares it the deduplication, if that was made for the same IDs.
  Result Sum(size_t dim, const std::optional<IdPlan>& plan) const;

 private:
  std::vector<int64_t> ids_;
  std::vector<const std::byte*> rows_;
  std::vector<float> scales_;  // Empty if all would be 1.
};

}  // namespace embank::python
