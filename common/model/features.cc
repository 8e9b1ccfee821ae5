#include "common/model/features.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include <absl/strings/str_cat.h>

#include "common/base/text.h"
#include "common/model/declarations.h"

namespace embank {
namespace {

// The fields of a TableSpec that a table need not use, apart from those that have declarations.
struct TableOption {
  const char* feature;
  bool (*is_used)(const TableSpec&);
};

constexpr std::array kTableOptions = {
    TableOption{"table:grow", [](const TableSpec& spec) { return spec.grow; }},
    TableOption{"table:admit_probability",
                [](const TableSpec& spec) { return spec.admit_probability != 1; }},
    TableOption{"table:max_rows", [](const TableSpec& spec) { return spec.max_rows != 0; }}};

std::string FeatureOf(DType dtype) { return absl::StrCat("dtype:", Declare(dtype).name); }

enum class Settings { kAll, kChanged };

// Adds "GROUP:KIND" for an initializer or optimizer, and "GROUP:KIND.SETTING" for its settings.
template <typename Choice>
void AddFeatures(const char* group, Choice choice, Settings which, Features& features) {
  Choice defaults = EachKind<Choice>()[choice.index()];
  const Declaration given = Declare(choice);
  const Declaration usual = Declare(defaults);
  const std::string kind = absl::StrCat(group, ":", given.key);
  features.push_back(kind);
  for (size_t i = 0; i < given.settings.size(); ++i) {
    if (which == Settings::kAll || *given.settings[i].value != *usual.settings[i].value)
      features.push_back(absl::StrCat(kind, ".", given.settings[i].key));
  }
}

Features ListShardFeatures() {
  Features features;
  for (const StoredType& type : StoredTypes()) features.push_back(FeatureOf(type.dtype));
  for (const Initializer& init : EachKind<Initializer>())
    AddFeatures("init", init, Settings::kAll, features);
  for (const Optimizer& optimizer : EachKind<Optimizer>())
    AddFeatures("optimizer", optimizer, Settings::kAll, features);
  for (const TableOption& option : kTableOptions) features.emplace_back(option.feature);
  features.insert(features.end(),
                  {kGroupBags, kMarksExpire, kTableRestores, kCuts, kUpdateBeta1, kCopies});
  return features;
}

// The first of `needed` that is not in `available`, or null.
const std::string* FirstMissing(const Features& available, const Features& needed) {
  for (const std::string& feature : needed) {
    if (std::find(available.begin(), available.end(), feature) == available.end()) return &feature;
  }
  return nullptr;
}

}  // namespace

const Features& ReleaseFeatures() {
  static const auto* const features = new Features{
      "dtype:float32",
      "dtype:bfloat16",
      "init:normal",
      "init:normal.std",
      "init:normal.mean",
      "init:uniform",
      "init:uniform.low",
      "init:uniform.high",
      "init:constant",
      "init:constant.value",
      "optimizer:sgd",
      "optimizer:sgd.lr",
      "optimizer:adagrad",
      "optimizer:adagrad.lr",
      "optimizer:adagrad.eps",
      "optimizer:adagrad.initial_accumulator_value",
      "optimizer:row_wise_adagrad",
      "optimizer:row_wise_adagrad.lr",
      "optimizer:row_wise_adagrad.eps",
      "optimizer:sparse_adam",
      "optimizer:sparse_adam.lr",
      "optimizer:sparse_adam.beta1",
      "optimizer:sparse_adam.beta2",
      "optimizer:sparse_adam.eps",
      "optimizer:sparse_adam.weight_decay",
      "table:grow",
      "table:admit_probability",
  };
  return *features;
}

const Features& ShardFeatures() {
  static const auto* const features = new Features(ListShardFeatures());
  return *features;
}

Features FeaturesOf(const TableSpec& spec) {
  Features features = {FeatureOf(spec.dtype)};
  AddFeatures("init", spec.init, Settings::kChanged, features);
  AddFeatures("optimizer", spec.optimizer, Settings::kChanged, features);
  for (const TableOption& option : kTableOptions) {
    if (option.is_used(spec)) features.emplace_back(option.feature);
  }
  return features;
}

bool AreInRelease(const Features& features) {
  return FirstMissing(ReleaseFeatures(), features) == nullptr;
}

absl::Status CheckFeatures(const std::string& address, const Features& listed,
                           const Features& needed) {
  const std::string* const missing =
      FirstMissing(listed.empty() ? ReleaseFeatures() : listed, needed);
  if (missing == nullptr) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("shard ", address, " lacks the feature ", Quote(*missing), "; upgrade it"));
}

}  // namespace embank
