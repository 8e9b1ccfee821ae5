#pragma once

#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#define EMBANK_RETURN_IF_ERROR(expression)                                \
  do {                                                                    \
    if (absl::Status embank_status = (expression); !embank_status.ok()) { \
      return embank_status;                                               \
    }                                                                     \
  } while (false)

#define EMBANK_JOIN_INNER(a, b) a##b
#define EMBANK_JOIN(a, b) EMBANK_JOIN_INNER(a, b)

// `target` may be a declaration, so it cannot be put in parentheses.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EMBANK_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                     \
  if (!result.ok()) return result.status();                       \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define EMBANK_ASSIGN_OR_RETURN(target, expression) \
  EMBANK_ASSIGN_OR_RETURN_INNER(EMBANK_JOIN(embank_result_, __LINE__), target, expression)
