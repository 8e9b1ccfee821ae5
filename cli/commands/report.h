// What the commands that report have in common.
#pragma once

#include <cstdint>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "common/base/text.h"

namespace embank::cli {

using Json = nlohmann::ordered_json;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

// On one line if `indent` is -1.
inline void PrintJson(const Json& report, int indent = 2) {
  std::cout << report.dump(indent, ' ', false, Json::error_handler_t::replace) << std::endl;
}

inline std::string Bytes(int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

// Below a table.
inline void PrintNotes(const std::vector<std::string>& notes) {
  if (!notes.empty()) std::cout << '\n';
  for (const std::string& note : notes) std::cout << note << '\n';
}

}  // namespace embank::cli
