#pragma once

#include <cstdlib>
#include <utility>

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace embank::test {

// Checks `property` on generated inputs, the same ones in every run unless RC_PARAMS is set.
template <typename Property>
void ExpectProperty(Property&& property) {
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  EXPECT_TRUE(rc::check(std::forward<Property>(property)));
}

}  // namespace embank::test
