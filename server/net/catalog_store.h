#pragma once

#include <optional>
#include <string>

#include <absl/status/statusor.h>
#include <absl/time/time.h>

namespace embank {

// Where a cluster with two copies keeps its catalog: one value, with a tag that no other value has
// had. Not thread-safe.
class CatalogStore {
 public:
  enum class Action { kNone, kPut, kErase };

  // If the tag is `expected`, which is empty for no value, the action is taken. It is atomic, and
  // sees every earlier one.
  struct Exchange {
    std::string expected;
    Action action = Action::kNone;
    std::string tag = {};
    std::string value = {};
  };

  struct Answer {
    bool matched = false;
    std::optional<std::string> value = {};  // If it did not match.
  };

  virtual ~CatalogStore() = default;

  virtual const std::string& address() const = 0;  // For messages.

  // After a failure, the action may still be taken.
  virtual absl::StatusOr<Answer> Call(const Exchange& exchange, absl::Duration timeout) = 0;
};

}  // namespace embank
