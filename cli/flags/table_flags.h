// A table's settings as people type them.
#pragma once

#include <optional>
#include <string>

#include <absl/status/statusor.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <embank/table_spec.h>

#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/declarations.h"
#include "common/model/spec.h"

namespace embank::cli {

// With its default settings. Case, dashes and underscores do not matter.
inline absl::StatusOr<Optimizer> ParseOptimizer(const std::string& text) {
  const auto matches = [&](const char* name) {
    const auto plain = [](const std::string& any) {
      return absl::AsciiStrToLower(absl::StrReplaceAll(any, {{"-", ""}, {"_", ""}}));
    };
    return name != nullptr && plain(name) == plain(text);
  };
  for (Optimizer& optimizer : EachKind<Optimizer>()) {
    const Declaration declaration = Declare(optimizer);
    if (matches(declaration.key) || matches(declaration.alias)) return optimizer;
  }
  return absl::InvalidArgumentError("--optimizer: " + Quote(text) + " is not " +
                                    OptimizerFlagNames());
}

// The same, but without a text it is `usual`, or Frozen if the dtype needs that. The kind of
// `usual` keeps its settings. `lr` is its rate.
inline absl::StatusOr<Optimizer> ChooseOptimizer(const std::string& text, DType dtype,
                                                 std::optional<double> lr = {},
                                                 Optimizer usual = Adagrad{}) {
  Optimizer chosen = Declare(dtype).trains() ? usual : Frozen{};
  if (!text.empty()) {
    EMBANK_ASSIGN_OR_RETURN(chosen, ParseOptimizer(text));
    if (chosen.index() == usual.index()) chosen = usual;
  }
  if (!lr) return chosen;
  EMBANK_RETURN_IF_ERROR(ValidateLearningRate(*lr));
  const Declaration declaration = Declare(chosen);
  if (declaration.settings.empty())
    return absl::InvalidArgumentError("--lr: a frozen table has no learning rate");
  *declaration.settings[0].value = *lr;
  return chosen;
}

inline absl::StatusOr<DType> ParseDType(const std::string& text) {
  if (const std::optional<DType> dtype = FindStoredType(text)) return *dtype;
  return absl::InvalidArgumentError("--dtype: " + Quote(text) + " is not " + StoredTypeNames());
}

}  // namespace embank::cli
