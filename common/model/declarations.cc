#include "common/model/declarations.h"

#include <cstddef>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

namespace embank {
namespace {

constexpr SettingRange kEitherSign = {.low = -kLargestSetting};
constexpr SettingRange kBelowOne = {.high = 1, .excludes_high = true};

Setting Optional(const char* name, double& value) { return {name, &value, {}, name, true}; }

// A setting without a range may be anything from 0 up. Settings are checked in the order given.

Declaration DeclareKind(Normal& init) {
  return {.name = "Normal",
          .key = "normal",
          .settings = {{"std", &init.std}, {"mean", &init.mean, kEitherSign}}};
}

Declaration DeclareKind(Uniform& init) {
  return {.name = "Uniform",
          .key = "uniform",
          .settings = {{"low", &init.low, kEitherSign}, {"high", &init.high, {.low = init.low}}}};
}

Declaration DeclareKind(Constant& init) {
  return {.name = "Constant", .key = "constant", .settings = {{"value", &init.value, kEitherSign}}};
}

Declaration DeclareKind(SGD& optimizer) {
  return {.name = "SGD",
          .key = "sgd",
          .settings = {{"lr", &optimizer.lr},
                       Optional("weight_decay", optimizer.weight_decay),
                       Optional("max_grad_norm", optimizer.max_grad_norm)}};
}

Declaration DeclareKind(Adagrad& optimizer) {
  return {.name = "Adagrad",
          .key = "adagrad",
          .settings = {{"lr", &optimizer.lr},
                       {"eps", &optimizer.eps},
                       {"initial_accumulator_value", &optimizer.initial_accumulator_value},
                       Optional("weight_decay", optimizer.weight_decay),
                       Optional("max_grad_norm", optimizer.max_grad_norm)},
          .state = {{"sum", StateTensor::kPerWeight, optimizer.initial_accumulator_value}}};
}

Declaration DeclareKind(RowWiseAdagrad& optimizer) {
  return {.name = "RowWiseAdagrad",
          .key = "row_wise_adagrad",
          .settings = {{"lr", &optimizer.lr},
                       {"eps", &optimizer.eps},
                       Optional("weight_decay", optimizer.weight_decay),
                       Optional("max_grad_norm", optimizer.max_grad_norm)},
          .state = {{"sum", StateTensor::kPerRow}}};
}

template <typename Adam>
decltype(Declaration::settings) AdamSettings(Adam& optimizer) {
  return {{"lr", &optimizer.lr},
          {"betas", &optimizer.betas[0], kBelowOne, "beta1"},
          {"betas", &optimizer.betas[1], kBelowOne, "beta2"},
          {"eps", &optimizer.eps},
          {"weight_decay", &optimizer.weight_decay},
          Optional("max_grad_norm", optimizer.max_grad_norm)};
}

Declaration DeclareKind(SparseAdam& optimizer) {
  return {.name = "SparseAdam",
          .key = "sparse_adam",
          .settings = AdamSettings(optimizer),
          .state = {{"exp_avg", StateTensor::kPerWeight}, {"exp_avg_sq", StateTensor::kPerWeight}},
          .alias = "adam"};
}

Declaration DeclareKind(RowWiseAdam& optimizer) {
  return {.name = "RowWiseAdam",
          .key = "row_wise_adam",
          .settings = AdamSettings(optimizer),
          .state = {{"exp_avg", StateTensor::kPerWeight}, {"exp_avg_sq", StateTensor::kPerRow}}};
}

Declaration DeclareKind(FTRL& optimizer) {
  return {.name = "FTRL",
          .key = "ftrl",
          .settings = {{"lr", &optimizer.lr},
                       {"l1", &optimizer.l1},
                       {"l2", &optimizer.l2},
                       {"beta", &optimizer.beta},
                       {"initial_accumulator_value", &optimizer.initial_accumulator_value},
                       Optional("max_grad_norm", optimizer.max_grad_norm)},
          .state = {{"accumulator", StateTensor::kPerWeight, optimizer.initial_accumulator_value},
                    {"linear", StateTensor::kPerWeight}}};
}

Declaration DeclareKind(Frozen& /*optimizer*/) {
  return {.name = "Frozen", .key = "frozen", .settings = {}};
}

// float16 would round 65,520 to infinity. The other limits leave room for a row's range.
constexpr std::array kStoredTypes = {StoredType{DType::kFloat32, "float32", 4, "F32"},
                                     StoredType{DType::kBFloat16, "bfloat16", 2, "BF16"},
                                     StoredType{DType::kFloat16, "float16", 2, "F16", 65'520},
                                     StoredType{DType::kInt8, "int8", 1, "U8", 1e38F, 8},
                                     StoredType{DType::kFloat8, "float8", 1, "U8", 1e38F, 4}};

// "a, b or c".
std::string JoinWithOr(const std::vector<std::string>& names) {
  std::string text = names.front();
  for (size_t i = 1; i < names.size(); ++i)
    absl::StrAppend(&text, i + 1 < names.size() ? ", " : " or ", names[i]);
  return text;
}

}  // namespace

std::vector<std::span<const Setting>> Declaration::Arguments() const {
  std::vector<std::span<const Setting>> arguments;
  for (size_t begin = 0, end = 0; begin < settings.size(); begin = end) {
    const std::string_view shared_name = settings[begin].name;
    while (end < settings.size() && settings[end].name == shared_name) ++end;
    arguments.emplace_back(&settings[begin], end - begin);
  }
  return arguments;
}

double* Declaration::Find(std::string_view setting_key) const {
  for (const Setting& setting : settings) {
    if (setting.key == setting_key) return setting.value;
  }
  return nullptr;
}

Declaration Declare(Initializer& init) {
  return std::visit([](auto& kind) { return DeclareKind(kind); }, init);
}

Declaration Declare(Optimizer& optimizer) {
  return std::visit([](auto& kind) { return DeclareKind(kind); }, optimizer);
}

std::span<const StoredType> StoredTypes() { return kStoredTypes; }

StoredType Declare(DType dtype) {
  for (const StoredType& type : kStoredTypes) {
    if (type.dtype == dtype) return type;
  }
  return {dtype, "unknown", 0, ""};
}

std::optional<DType> FindStoredType(std::string_view name) {
  for (const StoredType& type : kStoredTypes) {
    if (type.name == name) return type.dtype;
  }
  return std::nullopt;
}

std::string StoredTypeNames() {
  std::vector<std::string> names;
  names.reserve(kStoredTypes.size());
  for (const StoredType& type : kStoredTypes) names.emplace_back(type.name);
  return JoinWithOr(names);
}

std::string OptimizerFlagNames() {
  std::vector<std::string> names;
  for (Optimizer& optimizer : EachKind<Optimizer>())
    names.push_back(absl::StrReplaceAll(Declare(optimizer).key, {{"_", "-"}}));
  return JoinWithOr(names);
}

}  // namespace embank
