// What a table is: its shape, how its rows start and how they are trained.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace embank {

// How a shard stores weights. Calls take and return float32 with any, and optimizer state is
// always float32. bfloat16 updates round stochastically, so small steps are not lost.
//
// The last three are for a Frozen table. kInt8 has a scale and an offset for each row, as in
// FBGEMM, and kFloat8 is E4M3 with a scale for each row.
enum class DType { kFloat32, kBFloat16, kFloat16, kInt8, kFloat8 };

// A row's initial value depends only on the initializer, the seed, its ID and the column.
struct Normal {
  double std = 0.01;
  double mean = 0;
  bool operator==(const Normal&) const = default;
};

struct Uniform {
  double low = 0;
  double high = 1;
  bool operator==(const Uniform&) const = default;
};

struct Constant {
  double value = 0;
  bool operator==(const Constant&) const = default;
};

using Initializer = std::variant<Normal, Uniform, Constant>;

// Optimizers change only the rows that an update names. Below, g is a row's gradient, summed over
// the repeats of its ID, and t counts the table's updates.
//
// Unless `max_grad_norm` is 0, a g with a larger Euclidean norm is first scaled down to that norm.
// In the first three optimizers, g += weight_decay * w comes next.

// w -= lr * g, as torch.optim.SGD.
struct SGD {
  double lr = 1e-3;
  double weight_decay = 0;
  double max_grad_norm = 0;
  bool operator==(const SGD&) const = default;
};

// s += g^2; w -= lr * g / (sqrt(s) + eps), as torch.optim.Adagrad. One float of state per weight.
struct Adagrad {
  double lr = 1e-2;
  double eps = 1e-10;
  double initial_accumulator_value = 0;
  double weight_decay = 0;
  double max_grad_norm = 0;
  bool operator==(const Adagrad&) const = default;
};

// s += mean(g^2); w -= lr * g / (sqrt(s) + eps), as in FBGEMM. One float of state per row.
struct RowWiseAdagrad {
  double lr = 1e-2;
  double eps = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 0;
  bool operator==(const RowWiseAdagrad&) const = default;
};

// w *= 1 - lr * weight_decay, then torch.optim.SparseAdam's step. Two floats of state per weight.
struct SparseAdam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 0;
  bool operator==(const SparseAdam&) const = default;
};

// w *= 1 - lr * weight_decay, then Adam's step with mean(g^2) in the second moment, as FBGEMM's
// partial row-wise Adam. One float of state per weight, and one per row.
struct RowWiseAdam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  double max_grad_norm = 0;
  bool operator==(const RowWiseAdam&) const = default;
};

// As keras.optimizers.Ftrl with its default power. Two floats of state per weight, from which each
// update computes the weight anew.
struct FTRL {
  double lr = 1e-3;
  double l1 = 0;
  double l2 = 0;
  double beta = 0;
  double initial_accumulator_value = 0.1;
  double max_grad_norm = 0;
  bool operator==(const FTRL&) const = default;
};

// None: the table takes assignments, and refuses updates. It has no state.
struct Frozen {
  bool operator==(const Frozen&) const = default;
};

using Optimizer = std::variant<SGD, Adagrad, RowWiseAdagrad, SparseAdam, Frozen, RowWiseAdam, FTRL>;

// As a table's `rows`: every 64-bit value is the key of a row of its own. Such a table always
// grows.
inline constexpr int64_t kAnyKey = std::numeric_limits<int64_t>::min();

// A key for `text`: its XXH64 hash with the seed 0, which no release will change.
int64_t HashKey(std::string_view text);

struct TableSpec {
  std::string name = {};  // UTF-8 text without control characters.
  int64_t rows = 0;       // IDs run from 0 to rows - 1; or kAnyKey.
  int64_t dim = 0;
  DType dtype = DType::kFloat32;
  Initializer init = Normal{};
  Optimizer optimizer = Adagrad{};
  std::optional<uint64_t> seed = {};  // By default a hash of the name.
  // Takes memory only for rows that have been written. The others read as their initial values.
  bool grow = false;
  // With `grow`: the share of a row's updates that store it, if it is not stored. The rest are
  // dropped.
  double admit_probability = 1;
  // With `grow`, and unless it is 0: the most rows that are stored. Each partition has an equal
  // share, and makes room for a new row by removing the one that was written longest ago.
  int64_t max_rows = 0;
  bool operator==(const TableSpec&) const = default;
};

// The memory that the table's weights and optimizer state take, over all shards. It is a double
// because a spec can describe more than 2^63 bytes. For a growing table, see embank/plan.h.
double TableBytes(const TableSpec& spec);

}  // namespace embank
