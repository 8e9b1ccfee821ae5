#include "common/model/spec.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <vector>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <embank/limits.h>

#include "common/base/overloaded.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/declarations.h"

namespace embank {
namespace {

// The shortest text that reads back as `value`, so that settings that differ look different.
std::string Exact(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

absl::Status CheckRange(const char* name, double value, SettingRange range) {
  const auto [low, high, excludes_high] = range;
  if (value >= low && (excludes_high ? value < high : value <= high)) return absl::OkStatus();
  const std::string allowed =
      excludes_high ? absl::StrCat("at least ", Exact(low), " and below ", Exact(high))
                    : absl::StrCat("from ", Exact(low), " to ", Exact(high));
  return absl::InvalidArgumentError(
      absl::StrCat(name, " must be ", allowed, ", not ", Exact(value)));
}

template <typename Choice>
absl::Status CheckChoice(Choice choice) {
  for (const Setting& setting : Declare(choice).settings)
    EMBANK_RETURN_IF_ERROR(CheckRange(setting.name, *setting.value, setting.range));
  return absl::OkStatus();
}

// As it is written in Python, such as "Uniform(low=0, high=1)".
template <typename Choice>
std::string ChoiceToString(Choice choice) {
  const Declaration declaration = Declare(choice);
  std::vector<std::string> arguments;
  for (const std::span<const Setting> numbers : declaration.Arguments()) {
    if (numbers[0].is_off()) continue;
    const std::string values = absl::StrJoin(
        numbers, ", ", [](std::string* out, const Setting& one) { *out += Exact(*one.value); });
    arguments.push_back(
        absl::StrCat(numbers[0].name, "=", numbers.size() == 1 ? values : "(" + values + ")"));
  }
  return absl::StrCat(declaration.name, "(", absl::StrJoin(arguments, ", "), ")");
}

// No initial value has a larger magnitude.
double ReachOf(const Initializer& init) {
  constexpr double kFarthestTail = 7;
  return std::visit(
      Overloaded{[](const Normal& one) { return std::abs(one.mean) + kFarthestTail * one.std; },
                 [](const Uniform& one) { return std::max(-one.low, one.high); },
                 [](const Constant& one) { return std::abs(one.value); }},
      init);
}

absl::Status CheckDType(const TableSpec& spec) {
  const StoredType type = Declare(spec.dtype);
  if (type.bytes == 0) return absl::InvalidArgumentError("dtype must be " + StoredTypeNames());
  if (type.trains()) return absl::OkStatus();
  if (!IsFrozen(spec)) {
    return absl::InvalidArgumentError(
        absl::StrCat(type.name, " cannot be trained, so it needs the optimizer Frozen()"));
  }
  if (static_cast<float>(ReachOf(spec.init)) < type.limit) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(ToString(spec.init), " goes beyond ", type.name,
                                                 ", which holds magnitudes below ", type.limit));
}

absl::Status CheckSettings(const TableSpec& spec) {
  if (spec.rows < 1 && spec.rows != kAnyKey) {
    return absl::InvalidArgumentError(absl::StrCat("rows must be at least 1, not ", spec.rows));
  }
  if (spec.dim < 1 || spec.dim > kMaxDim) {
    return absl::InvalidArgumentError(
        absl::StrCat("dim must be from 1 to ", kMaxDim, ", not ", spec.dim));
  }
  EMBANK_RETURN_IF_ERROR(CheckRange("admit_probability", spec.admit_probability, {.high = 1}));
  if (spec.admit_probability != 1 && !spec.grow) {
    return absl::InvalidArgumentError("admit_probability needs a table that grows; set grow");
  }
  if (spec.max_rows < 0)
    return absl::InvalidArgumentError(absl::StrCat("max_rows cannot be ", spec.max_rows));
  if (spec.max_rows != 0 && !spec.grow)
    return absl::InvalidArgumentError("max_rows needs a table that grows; set grow");
  EMBANK_RETURN_IF_ERROR(CheckChoice(spec.init));
  EMBANK_RETURN_IF_ERROR(CheckChoice(spec.optimizer));
  return CheckDType(spec);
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

absl::Status ValidateLearningRate(double lr) { return CheckRange("lr", lr, {}); }

absl::Status ValidateBeta1(double beta1, Optimizer optimizer) {
  if (Declare(optimizer).Find("beta1") == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        "beta1 is for an optimizer with betas, such as SparseAdam, and its optimizer is ",
        ToString(optimizer)));
  }
  return CheckRange("beta1", beta1, {.high = 1, .excludes_high = true});
}

absl::Status ValidateIdleSteps(int64_t idle_steps) {
  if (idle_steps >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("idle_steps must be at least 0, not ", idle_steps));
}

absl::Status CheckTrains(const TableSpec& spec) {
  if (!IsFrozen(spec)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "it is frozen, and takes no updates; assign to it, or copy it with an optimizer");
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
  return static_cast<int64_t>(RowBytes(spec.dtype, spec.dim));
}

int64_t RecordBytes(const TableSpec& spec) {
  Optimizer optimizer = spec.optimizer;
  int64_t bytes = WeightBytes(spec);
  for (const StateTensor& tensor : Declare(optimizer).state) bytes += tensor.RowBytes(spec.dim);
  return bytes;
}

double TableBytes(const TableSpec& spec) {
  const double rows = spec.rows == kAnyKey ? 0x1p64 : static_cast<double>(spec.rows);
  return rows * static_cast<double>(RecordBytes(spec));
}

double LearningRate(const Optimizer& optimizer) {
  return std::visit(
      Overloaded{[](Frozen) { return 0.0; }, [](const auto& kind) { return kind.lr; }}, optimizer);
}

std::string RowsToString(int64_t rows) { return rows == kAnyKey ? "any key" : absl::StrCat(rows); }

std::string ToString(DType dtype) { return Declare(dtype).name; }
std::string ToString(const Initializer& init) { return ChoiceToString(init); }
std::string ToString(const Optimizer& optimizer) { return ChoiceToString(optimizer); }

absl::Status CheckSameSpec(const TableSpec& existing, const TableSpec& wanted) {
  if (existing == wanted) return absl::OkStatus();
  std::vector<std::string> differences;
  const auto compare = [&](const char* field, const auto& is, const auto& should_be) {
    if (is != should_be) differences.push_back(absl::StrCat(field, " ", is, ", not ", should_be));
  };
  compare("rows", RowsToString(existing.rows), RowsToString(wanted.rows));
  compare("dim", existing.dim, wanted.dim);
  compare("dtype", ToString(existing.dtype), ToString(wanted.dtype));
  compare("init", ToString(existing.init), ToString(wanted.init));
  compare("optimizer", ToString(existing.optimizer), ToString(wanted.optimizer));
  compare("seed", existing.seed.value_or(0), wanted.seed.value_or(0));
  const auto truth = [](bool value) { return std::string(value ? "true" : "false"); };
  compare("grow", truth(existing.grow), truth(wanted.grow));
  compare("admit_probability", Exact(existing.admit_probability), Exact(wanted.admit_probability));
  const auto bound = [](int64_t rows) { return rows == 0 ? "none" : absl::StrCat(rows); };
  compare("max_rows", bound(existing.max_rows), bound(wanted.max_rows));
  return absl::AlreadyExistsError(absl::StrCat(
      "table ", Quote(wanted.name), " already exists with ", absl::StrJoin(differences, "; ")));
}

}  // namespace embank
