// A table's settings as people type them.
#pragma once

#include <string>

#include <absl/status/statusor.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <embank/table_spec.h>

#include "common/base/text.h"

namespace embank::cli {

inline constexpr char kOptimizerNames[] = "sgd, adagrad, row-wise-adagrad or sparse-adam";

// With its default settings. Case, dashes and underscores do not matter.
inline absl::StatusOr<Optimizer> ParseOptimizer(const std::string& text) {
  const std::string name = absl::AsciiStrToLower(absl::StrReplaceAll(text, {{"-", ""}, {"_", ""}}));
  if (name == "sgd") return SGD{};
  if (name == "adagrad") return Adagrad{};
  if (name == "rowwiseadagrad") return RowWiseAdagrad{};
  if (name == "sparseadam" || name == "adam") return SparseAdam{};
  return absl::InvalidArgumentError("--optimizer: " + Quote(text) + " is not " + kOptimizerNames);
}

inline absl::StatusOr<DType> ParseDType(const std::string& text) {
  if (text == "float32") return DType::kFloat32;
  if (text == "bfloat16") return DType::kBFloat16;
  return absl::InvalidArgumentError("--dtype: " + Quote(text) + " is not float32 or bfloat16");
}

}  // namespace embank::cli
