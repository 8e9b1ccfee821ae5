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
  // Parsing keeps no limit of its own, and copying a deep value would overflow the stack.
  return Json::parse(text, [](int depth, auto /*event*/, const Json& /*value*/) {
    if (depth > 16) throw std::runtime_error("it is nested too deeply");
    return true;
  });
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
