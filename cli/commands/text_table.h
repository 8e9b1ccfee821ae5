#pragma once

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

namespace embank::cli {

using TextTable = std::vector<std::vector<std::string>>;  // The first row is the heading.

// Prints left-aligned columns.
inline void Print(const TextTable& table, std::ostream& out) {
  const auto characters = [](const std::string& text) -> size_t {
    return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xc0) != 0x80; });
  };
  std::vector<size_t> widths(table.front().size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters(row[i]));
  }
  for (const auto& row : table) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      out << row[i] << std::string(widths[i] - characters(row[i]) + 2, ' ');
    }
    out << row.back() << '\n';
  }
}

}  // namespace embank::cli
