#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/batch/plan_slot.h"
#include "embank/client.h"
#include "embank/id_plan.h"

namespace embank::python {

// What one module looks up in a forward pass. It has arrays of its own, so the caller may overwrite
// its inputs before the backward pass, and it never changes.
struct Feature {
  Table table;
  IdPlan plan = {};
  std::vector<int64_t> ids = {};     // In bags, without the padding.
  std::vector<size_t> shape = {};    // Of the answer.
  std::vector<int64_t> bounds = {};  // Each bag's first position, and then the end; or no bags.
  std::vector<float> weights = {};   // For each ID, or empty.
  bool mean = false;
  std::optional<int64_t> padding = {};  // Without bags, an ID that gets no gradient.

  size_t dim() const { return shape.back(); }
  size_t rows() const { return bounds.empty() ? ids.size() : bounds.size() - 1; }

  bool was_pooled() const { return internal::PlanSlot::Of(plan).pooled(); }  // By the shards.

  std::optional<Bags> bags() const {
    if (bounds.empty()) return std::nullopt;
    return Bags{bounds, mean ? BagMode::kMean : BagMode::kSum, weights, true};
  }
};

// What Python holds. A gradient keeps its feature, and may let go of it without the GIL.
struct SharedFeature {
  std::shared_ptr<const Feature> feature;
};

}  // namespace embank::python
