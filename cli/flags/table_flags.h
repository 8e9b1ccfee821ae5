// A table's settings as people type them.
#pragma once

#include <optional>
#include <string>

#include <absl/status/statusor.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <embank/table_spec.h>

#include "common/base/text.h"
#include "common/model/declarations.h"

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

inline absl::StatusOr<DType> ParseDType(const std::string& text) {
  if (const std::optional<DType> dtype = FindStoredType(text)) return *dtype;
  return absl::InvalidArgumentError("--dtype: " + Quote(text) + " is not " + StoredTypeNames());
}

}  // namespace embank::cli
