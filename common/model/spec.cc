#include "common/model/spec.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <charconv>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <embank/limits.h>

#include "common/base/overloaded.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"

namespace embank {
namespace {

// Leaves room in a float32 for a normal's farthest tail and for a uniform's width.
constexpr double kLargestSetting = 1e37;

// The shortest text that reads back as `value`, so that settings that differ look different.
std::string Exact(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

absl::Status CheckRange(const char* name, double value, double low, double high = kLargestSetting) {
  if (value >= low && value <= high) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(name, " must be from ", Exact(low), " to ",
                                                 Exact(high), ", not ", Exact(value)));
}

absl::Status Check(const Normal& init) {
  EMBANK_RETURN_IF_ERROR(CheckRange("std", init.std, 0));
  return CheckRange("mean", init.mean, -kLargestSetting);
}

absl::Status Check(const Uniform& init) {
  EMBANK_RETURN_IF_ERROR(CheckRange("low", init.low, -kLargestSetting));
  return CheckRange("high", init.high, init.low);
}

absl::Status Check(const Constant& init) {
  return CheckRange("value", init.value, -kLargestSetting);
}

absl::Status Check(const SGD& /*optimizer*/) { return absl::OkStatus(); }

absl::Status Check(const Adagrad& optimizer) {
  EMBANK_RETURN_IF_ERROR(CheckRange("eps", optimizer.eps, 0));
  return CheckRange("initial_accumulator_value", optimizer.initial_accumulator_value, 0);
}

absl::Status Check(const RowWiseAdagrad& optimizer) { return CheckRange("eps", optimizer.eps, 0); }

absl::Status Check(const SparseAdam& optimizer) {
  for (double beta : optimizer.betas) {
    if (!(beta >= 0 && beta < 1)) {
      return absl::InvalidArgumentError(
          absl::StrCat("betas must be at least 0 and below 1, not ", Exact(beta)));
    }
  }
  EMBANK_RETURN_IF_ERROR(CheckRange("eps", optimizer.eps, 0));
  return CheckRange("weight_decay", optimizer.weight_decay, 0);
}

absl::Status CheckSettings(const TableSpec& spec) {
  if (spec.rows < 1 && spec.rows != kAnyKey) {
    return absl::InvalidArgumentError(absl::StrCat("rows must be at least 1, not ", spec.rows));
  }
  if (spec.dim < 1 || spec.dim > kMaxDim) {
    return absl::InvalidArgumentError(
        absl::StrCat("dim must be from 1 to ", kMaxDim, ", not ", spec.dim));
  }
  if (spec.dtype != DType::kFloat32 && spec.dtype != DType::kBFloat16) {
    return absl::InvalidArgumentError("dtype must be float32 or bfloat16");
  }
  EMBANK_RETURN_IF_ERROR(CheckRange("admit_probability", spec.admit_probability, 0, 1));
  if (spec.admit_probability != 1 && !spec.grow) {
    return absl::InvalidArgumentError("admit_probability needs a table that grows; set grow");
  }
  const auto check = [](const auto& choice) { return Check(choice); };
  EMBANK_RETURN_IF_ERROR(std::visit(check, spec.init));
  EMBANK_RETURN_IF_ERROR(ValidateLearningRate(LearningRate(spec.optimizer)));
  return std::visit(check, spec.optimizer);
}

absl::Status CheckName(const char* kind, const std::string& name) {
  if (name.empty() || std::ssize(name) > kMaxNameBytes) {
    return absl::InvalidArgumentError(absl::StrCat(kind, " name ", Quote(name), " has ",
                                                   name.size(), " bytes; it must have 1 to ",
                                                   kMaxNameBytes));
  }
  if (!IsPrintableUtf8(name)) {
    return absl::InvalidArgumentError(absl::StrCat(
        kind, " name ", Quote(name), " must be UTF-8 text without control characters"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ValidateTableName(const std::string& name) { return CheckName("table", name); }

absl::Status ValidateGroup(const std::string& name, int64_t rank, int64_t world_size) {
  EMBANK_RETURN_IF_ERROR(CheckName("group", name));
  if (world_size < 1 || world_size > kMaxWorldSize) {
    return absl::InvalidArgumentError(
        absl::StrCat("world_size must be from 1 to ", kMaxWorldSize, ", not ", world_size));
  }
  if (rank < 0 || rank >= world_size) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank must be from 0 to ", world_size - 1, ", not ", rank));
  }
  return absl::OkStatus();
}

absl::Status ValidateLearningRate(double lr) { return CheckRange("lr", lr, 0); }

absl::Status ValidateIdleSteps(int64_t idle_steps) {
  if (idle_steps >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("idle_steps must be at least 0, not ", idle_steps));
}

absl::Status CheckGrows(const TableSpec& spec) {
  if (spec.grow) return absl::OkStatus();
  return AboutTable(spec.name,
                    absl::InvalidArgumentError(
                        "rows can be removed only from a table that was created with grow set"));
}

absl::StatusOr<TableSpec> ResolveSpec(TableSpec spec) {
  EMBANK_RETURN_IF_ERROR(ValidateTableName(spec.name));
  spec.grow = spec.grow || spec.rows == kAnyKey;
  EMBANK_RETURN_IF_ERROR(AboutTable(spec.name, CheckSettings(spec)));
  if (!spec.seed) spec.seed = HashKey(spec.name);
  return spec;
}

int64_t HashKey(std::string_view text) {
  return static_cast<int64_t>(XXH64(text.data(), text.size(), 0));
}

int64_t WeightBytes(const TableSpec& spec) {
  return spec.dim * (spec.dtype == DType::kFloat32 ? 4 : 2);
}

int64_t RecordBytes(const TableSpec& spec) {
  const int64_t state_floats = std::visit(Overloaded{
                                              [](const SGD&) { return int64_t{0}; },
                                              [&](const Adagrad&) { return spec.dim; },
                                              [](const RowWiseAdagrad&) { return int64_t{1}; },
                                              [&](const SparseAdam&) { return 2 * spec.dim; },
                                          },
                                          spec.optimizer);
  return WeightBytes(spec) + 4 * state_floats;
}

double TableBytes(const TableSpec& spec) {
  const double rows = spec.rows == kAnyKey ? 0x1p64 : static_cast<double>(spec.rows);
  return rows * static_cast<double>(RecordBytes(spec));
}

double LearningRate(const Optimizer& optimizer) {
  return std::visit([](const auto& choice) { return choice.lr; }, optimizer);
}

std::string RowsToString(int64_t rows) { return rows == kAnyKey ? "any key" : absl::StrCat(rows); }

std::string ToString(DType dtype) { return dtype == DType::kFloat32 ? "float32" : "bfloat16"; }

std::string ToString(const Initializer& init) {
  return std::visit(
      Overloaded{
          [](const Normal& i) {
            return absl::StrCat("Normal(std=", Exact(i.std), ", mean=", Exact(i.mean), ")");
          },
          [](const Uniform& i) {
            return absl::StrCat("Uniform(low=", Exact(i.low), ", high=", Exact(i.high), ")");
          },
          [](const Constant& i) { return absl::StrCat("Constant(value=", Exact(i.value), ")"); },
      },
      init);
}

std::string ToString(const Optimizer& optimizer) {
  return std::visit(
      Overloaded{
          [](const SGD& o) { return absl::StrCat("SGD(lr=", Exact(o.lr), ")"); },
          [](const Adagrad& o) {
            return absl::StrCat("Adagrad(lr=", Exact(o.lr), ", eps=", Exact(o.eps),
                                ", initial_accumulator_value=", Exact(o.initial_accumulator_value),
                                ")");
          },
          [](const RowWiseAdagrad& o) {
            return absl::StrCat("RowWiseAdagrad(lr=", Exact(o.lr), ", eps=", Exact(o.eps), ")");
          },
          [](const SparseAdam& o) {
            return absl::StrCat("SparseAdam(lr=", Exact(o.lr), ", betas=(", Exact(o.betas[0]), ", ",
                                Exact(o.betas[1]), "), eps=", Exact(o.eps),
                                ", weight_decay=", Exact(o.weight_decay), ")");
          },
      },
      optimizer);
}

std::string DescribeDifference(const TableSpec& actual, const TableSpec& wanted) {
  std::vector<std::string> differences;
  const auto compare = [&](const char* field, const auto& is, const auto& should_be) {
    if (is != should_be) differences.push_back(absl::StrCat(field, " ", is, ", not ", should_be));
  };
  compare("rows", RowsToString(actual.rows), RowsToString(wanted.rows));
  compare("dim", actual.dim, wanted.dim);
  compare("dtype", ToString(actual.dtype), ToString(wanted.dtype));
  compare("init", ToString(actual.init), ToString(wanted.init));
  compare("optimizer", ToString(actual.optimizer), ToString(wanted.optimizer));
  compare("seed", actual.seed.value_or(0), wanted.seed.value_or(0));
  const auto truth = [](bool value) { return std::string(value ? "true" : "false"); };
  compare("grow", truth(actual.grow), truth(wanted.grow));
  compare("admit_probability", Exact(actual.admit_probability), Exact(wanted.admit_probability));
  return absl::StrJoin(differences, "; ");
}

}  // namespace embank
