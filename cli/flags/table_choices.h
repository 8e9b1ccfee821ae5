// Table names as people type them.
#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/files.h>

#include "common/base/text.h"

namespace embank::cli {

// Reads "a,b=c", in which a backslash makes the next character part of a name.
inline absl::StatusOr<std::vector<TableChoice>> ParseTableChoices(const std::string& text) {
  absl::Status refusal = absl::InvalidArgumentError(
      "--tables: " + Quote(text) +
      " is not a list such as a,b=c; put a backslash before a comma, = or backslash in a name");
  std::vector<std::vector<std::string>> items(1, std::vector<std::string>(1));
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ',') {
      items.emplace_back(1);
    } else if (text[i] == '=') {
      items.back().emplace_back();
    } else {
      if (text[i] == '\\') ++i;
      if (i == text.size()) return refusal;
      items.back().back() += text[i];
    }
  }
  std::vector<TableChoice> choices;
  for (const std::vector<std::string>& names : items) {
    if (names.size() > 2 || names.front().empty() || names.back().empty()) return refusal;
    choices.push_back({names.front(), names.back()});
  }
  return choices;
}

}  // namespace embank::cli
