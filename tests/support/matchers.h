#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include <absl/status/statusor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace embank::test {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether `result` is an error with `code` whose message contains each of `phrases`.
testing::AssertionResult FailsWith(const absl::Status& status, absl::StatusCode code,
                                   std::initializer_list<std::string> phrases = {});

template <typename T>
testing::AssertionResult FailsWith(const absl::StatusOr<T>& result, absl::StatusCode code,
                                   std::initializer_list<std::string> phrases = {}) {
  return FailsWith(result.status(), code, phrases);
}

testing::AssertionResult IsOk(const absl::Status& status);

// The value, for a test that cannot go on without it. GoogleTest reports the exception.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

}  // namespace embank::test

#define ASSERT_OK(result) ASSERT_TRUE(::embank::test::IsOk(::embank::test::StatusOf(result)))
#define EXPECT_OK(result) EXPECT_TRUE(::embank::test::IsOk(::embank::test::StatusOf(result)))
#define EXPECT_ERROR(result, code, ...) \
  EXPECT_TRUE(::embank::test::FailsWith(result, ::absl::StatusCode::code, {__VA_ARGS__}))
