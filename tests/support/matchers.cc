#include "tests/support/matchers.h"

#include <absl/strings/match.h>

namespace embank::test {

testing::AssertionResult FailsWith(const absl::Status& status, absl::StatusCode code,
                                   std::initializer_list<std::string> phrases) {
  if (status.code() != code) {
    return testing::AssertionFailure() << "expected " << code << ", got " << status;
  }
  for (const std::string& phrase : phrases) {
    if (!absl::StrContains(status.message(), phrase)) {
      return testing::AssertionFailure() << "no '" << phrase << "' in " << status;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult IsOk(const absl::Status& status) {
  return status.ok() ? testing::AssertionSuccess() : testing::AssertionFailure() << status;
}

}  // namespace embank::test
