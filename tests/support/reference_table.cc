#include "tests/support/reference_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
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

template <typename Sum>
Sum SumOfSquares(const std::vector<float>& g) {
  std::array<Sum, 16> sums{};
  for (size_t c = 0; c < g.size(); ++c) sums[c % 16] += Sum{g[c]} * g[c];
  for (size_t half : {8, 4, 2, 1}) {
    for (size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return sums[0];
}

std::vector<float> Clipped(std::vector<float> g, double most) {
  const double norm = std::sqrt(SumOfSquares<double>(g));
  for (float& value : g) value *= most != 0 && norm > most ? F(most / norm) : 1;
  return g;
}

float FirstSquare(const Optimizer& optimizer) {
  const auto first = [](const auto& kind) {
    if constexpr (requires { kind.initial_accumulator_value; })
      return F(kind.initial_accumulator_value);
    return 0.0F;
  };
  return std::visit(first, optimizer);
}

}  // namespace

ReferenceTable::ReferenceTable(const TableSpec& spec, Floats first_weights)
    : optimizer_(spec.optimizer),
      max_rows_(spec.max_rows),
      dim_(spec.dim),
      first_weights_(std::move(first_weights)),
      first_square_(FirstSquare(optimizer_)),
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

void ReferenceTable::SetPartitions(int64_t partitions, Ids keys) {
  partitions_ = partitions;
  keys_ = std::move(keys);
}

// As shard.proto gives it.
int64_t ReferenceTable::PartitionOf(int64_t id) const {
  const auto key = static_cast<uint64_t>(keys_[id]);
  uint64_t x = key / partitions_ + 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return static_cast<int64_t>((key + (x ^ x >> 31)) % partitions_);
}

size_t ReferenceTable::ShareOf(int64_t partition) const {
  return (max_rows_ + partitions_ - 1 - partition) / partitions_;
}

bool ReferenceTable::Takes(const Ids& ids) const {
  std::map<int64_t, std::set<int64_t>> named;
  return max_rows_ == 0 || std::ranges::all_of(ids, [&](int64_t id) {
           named[PartitionOf(id)].insert(id);
           return named[PartitionOf(id)].size() <= ShareOf(PartitionOf(id));
         });
}

void ReferenceTable::MakeRoomFor(const Ids& written) {
  if (max_rows_ == 0) return;
  std::map<int64_t, std::set<std::tuple<bool, int64_t, int64_t, int64_t>>> stored;
  for (const auto& [id, step] : written_)
    stored[PartitionOf(id)].emplace(std::ranges::count(written, id) > 0, step, keys_[id], id);
  for (auto& [partition, rows] : stored) {
    for (; rows.size() > ShareOf(partition); rows.erase(rows.begin()))
      removed_rows_ += Delete({std::get<3>(*rows.begin())});
  }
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
  MakeRoomFor(ids);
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
        Step(o, entry.first * dim_, Clipped(entry.second, o.max_grad_norm), lr.value_or(o.lr));
    };
    std::visit(step, optimizer_);
  }
  MakeRoomFor(ids);
}

ReferenceTable::Floats ReferenceTable::Decayed(size_t row, Floats g, double decay) const {
  for (size_t c = 0; decay != 0 && c < dim_; ++c) g[c] += F(decay) * weights_[row + c];
  return g;
}

void ReferenceTable::Step(const SGD& optimizer, size_t row, const Floats& g, double lr) {
  const Floats d = Decayed(row, g, optimizer.weight_decay);
  for (size_t c = 0; c < dim_; ++c) weights_[row + c] -= F(lr) * d[c];
}

void ReferenceTable::Step(const Adagrad& optimizer, size_t row, const Floats& g, double lr) {
  const Floats d = Decayed(row, g, optimizer.weight_decay);
  for (size_t c = 0; c < dim_; ++c) {
    squares_[row + c] += d[c] * d[c];
    weights_[row + c] -= F(lr) * (d[c] / (std::sqrt(squares_[row + c]) + F(optimizer.eps)));
  }
}

void ReferenceTable::Step(const RowWiseAdagrad& optimizer, size_t row, const Floats& g, double lr) {
  const Floats d = Decayed(row, g, optimizer.weight_decay);
  squares_[row] += SumOfSquares<float>(d) / static_cast<float>(dim_);
  const float rate = F(lr) / (std::sqrt(squares_[row]) + F(optimizer.eps));
  for (size_t c = 0; c < dim_; ++c) weights_[row + c] -= rate * d[c];
}

void ReferenceTable::Step(const RowWiseAdam& optimizer, size_t row, const Floats& g, double lr) {
  const auto [beta1, beta2] = optimizer.betas;
  float& v = squares_[row];
  v = F(beta2) * v + F(1 - beta2) * (SumOfSquares<float>(g) / static_cast<float>(dim_));
  const float rate = F(lr / (1 - std::pow(beta1, step_))) /
                     (std::sqrt(v / F(1 - std::pow(beta2, step_))) + F(optimizer.eps));
  for (size_t c = 0; c < dim_; ++c) {
    float& m = momenta_[row + c];
    m = F(beta1) * m + F(1 - beta1) * g[c];
    weights_[row + c] *= F(1 - lr * optimizer.weight_decay);
    weights_[row + c] -= rate * m;
  }
}

void ReferenceTable::Step(const FTRL& optimizer, size_t row, const Floats& g, double lr) {
  for (size_t c = 0; c < dim_; ++c) {
    float& n = squares_[row + c];
    float& z = momenta_[row + c];
    const float old_root = std::sqrt(n);
    n += g[c] * g[c];
    z += g[c] - (std::sqrt(n) - old_root) / F(lr) * weights_[row + c];
    weights_[row + c] = (std::clamp(z, -F(optimizer.l1), F(optimizer.l1)) - z) /
                        (std::sqrt(n) / F(lr) + F(2 * optimizer.l2 + optimizer.beta / lr));
  }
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
