#include "tests/support/reference_table.h"

#include <array>
#include <cmath>
#include <map>
#include <utility>

namespace embank::test {
namespace {

float F(double value) { return static_cast<float>(value); }

// Each bag's first position, and then the end.
std::vector<size_t> Bounds(const Bags& bags, size_t id_count) {
  std::vector<size_t> bounds(bags.offsets.begin(), bags.offsets.end());
  if (!bags.include_last_offset) bounds.push_back(id_count);
  return bounds;
}

float Weight(const Bags& bags, size_t position) {
  return bags.per_sample_weights.empty() ? 1 : bags.per_sample_weights[position];
}

}  // namespace

ReferenceTable::ReferenceTable(const TableSpec& spec, Floats first_weights)
    : optimizer_(spec.optimizer),
      dim_(spec.dim),
      first_weights_(std::move(first_weights)),
      first_square_(std::holds_alternative<Adagrad>(optimizer_)
                        ? F(std::get<Adagrad>(optimizer_).initial_accumulator_value)
                        : 0),
      weights_(first_weights_),
      squares_(weights_.size(), first_square_),
      momenta_(weights_.size()) {}

int64_t ReferenceTable::Delete(const Ids& ids) {
  int64_t removed = 0;
  for (int64_t id : ids) {
    removed += static_cast<int64_t>(written_.erase(id));
    for (size_t i = id * dim_; i < (id + 1) * dim_; ++i) {
      weights_[i] = first_weights_[i];
      squares_[i] = first_square_;
      momenta_[i] = 0;
    }
  }
  return removed;
}

int64_t ReferenceTable::Evict(int64_t idle_steps) {
  Ids idle;
  for (const auto& [id, step] : written_) {
    if (step_ - step >= idle_steps) idle.push_back(id);
  }
  return Delete(idle);
}

ReferenceTable::Ids ReferenceTable::Written() const {
  Ids ids;
  for (const auto& [id, step] : written_) ids.push_back(id);
  return ids;
}

ReferenceTable::Floats ReferenceTable::Lookup(const Ids& ids) const {
  Floats rows;
  for (int64_t id : ids) {
    for (size_t c = 0; c < dim_; ++c) rows.push_back(weights_[id * dim_ + c]);
  }
  return rows;
}

ReferenceTable::Floats ReferenceTable::LookupBags(const Ids& ids, const Bags& bags) const {
  const std::vector<size_t> bounds = Bounds(bags, ids.size());
  Floats pooled;
  for (size_t bag = 0; bag + 1 < bounds.size(); ++bag) {
    const size_t size = bounds[bag + 1] - bounds[bag];
    for (size_t c = 0; c < dim_; ++c) {
      float sum = 0;
      for (size_t i = bounds[bag]; i < bounds[bag + 1]; ++i) {
        sum += Weight(bags, i) * weights_[ids[i] * dim_ + c];
      }
      pooled.push_back(bags.mode == BagMode::kMean && size > 0 ? sum / static_cast<float>(size)
                                                               : sum);
    }
  }
  return pooled;
}

ReferenceTable::Floats ReferenceTable::SpreadOverBags(const Ids& ids, const Bags& bags,
                                                      const Floats& gradients) const {
  const std::vector<size_t> bounds = Bounds(bags, ids.size());
  Floats spread;
  for (size_t bag = 0; bag + 1 < bounds.size(); ++bag) {
    const auto size = static_cast<float>(bounds[bag + 1] - bounds[bag]);
    for (size_t i = bounds[bag]; i < bounds[bag + 1]; ++i) {
      const float factor = bags.mode == BagMode::kMean ? 1 / size : Weight(bags, i);
      for (size_t c = 0; c < dim_; ++c) spread.push_back(factor * gradients[bag * dim_ + c]);
    }
  }
  return spread;
}

void ReferenceTable::Assign(const Ids& ids, const Floats& values) {
  for (size_t i = 0; i < ids.size(); ++i) {
    for (size_t c = 0; c < dim_; ++c) weights_[ids[i] * dim_ + c] = values[i * dim_ + c];
    written_[ids[i]] = step_;
  }
}

void ReferenceTable::Update(const Ids& ids, const Floats& gradients, std::optional<double> lr) {
  ++step_;
  std::map<int64_t, Floats> sums;
  for (size_t i = 0; i < ids.size(); ++i) {
    Floats& sum = sums.try_emplace(ids[i], dim_).first->second;
    for (size_t c = 0; c < dim_; ++c) sum[c] += gradients[i * dim_ + c];
  }
  for (const auto& entry : sums) {
    written_[entry.first] = step_;
    const auto step = [&](const auto& o) {
      if constexpr (requires { o.lr; })
        Step(o, entry.first * dim_, entry.second, lr.value_or(o.lr));
    };
    std::visit(step, optimizer_);
  }
}

void ReferenceTable::Step(const SGD& /*optimizer*/, size_t row, const Floats& g, double lr) {
  for (size_t c = 0; c < dim_; ++c) weights_[row + c] -= F(lr) * g[c];
}

void ReferenceTable::Step(const Adagrad& optimizer, size_t row, const Floats& g, double lr) {
  for (size_t c = 0; c < dim_; ++c) {
    squares_[row + c] += g[c] * g[c];
    weights_[row + c] -= F(lr) * (g[c] / (std::sqrt(squares_[row + c]) + F(optimizer.eps)));
  }
}

void ReferenceTable::Step(const RowWiseAdagrad& optimizer, size_t row, const Floats& g, double lr) {
  std::array<float, 16> sums{};
  for (size_t c = 0; c < dim_; ++c) sums[c % 16] += g[c] * g[c];
  for (size_t half : {8, 4, 2, 1}) {
    for (size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  squares_[row] += sums[0] / static_cast<float>(dim_);
  const float rate = F(lr) / (std::sqrt(squares_[row]) + F(optimizer.eps));
  for (size_t c = 0; c < dim_; ++c) weights_[row + c] -= rate * g[c];
}

void ReferenceTable::Step(const SparseAdam& optimizer, size_t row, const Floats& g, double lr) {
  const auto [beta1, beta2] = optimizer.betas;
  const float size = F(lr * std::sqrt(1 - std::pow(beta2, step_)) / (1 - std::pow(beta1, step_)));
  for (size_t c = 0; c < dim_; ++c) {
    float& m = momenta_[row + c];
    float& v = squares_[row + c];
    m = F(beta1) * m + F(1 - beta1) * g[c];
    v = F(beta2) * v + F(1 - beta2) * (g[c] * g[c]);
    weights_[row + c] *= F(1 - lr * optimizer.weight_decay);
    weights_[row + c] -= size * (m / (std::sqrt(v) + F(optimizer.eps)));
  }
}

}  // namespace embank::test
