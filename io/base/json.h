#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace embank::io {

// These throw a std::exception for whatever is not as they expect.

template <typename Json>
Json ParseJson(std::string_view text) {
  // Parsing keeps no limit of its own, and copying a deep value would overflow the stack. With a
  // callback for that, it would take quadratic time.
  bool in_string = false;
  for (size_t i = 0, depth = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > 16) throw std::runtime_error("it is nested too deeply");
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
  return Json::parse(text);
}

// The library would turn a fraction or a negative number into some count.
template <typename Json>
int64_t CountOf(const Json& value) {
  if (!value.is_number_unsigned() || value.template get<uint64_t>() > INT64_MAX) {
    throw std::runtime_error("a size is not a whole number from 0 to 2^63 - 1");
  }
  return value.template get<int64_t>();
}

}  // namespace embank::io
