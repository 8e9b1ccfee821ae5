#include "client/routing/maybe_applied.h"

#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>
#include <embank/table.h>

namespace embank {
namespace {
constexpr char kPayload[] = "embank.v1/maybe_applied";
}

bool MaybeApplied(const absl::Status& status) { return status.GetPayload(kPayload).has_value(); }

absl::Status internal::MarkMaybeApplied(const absl::Status& failure, const char* consequence) {
  absl::Status marked(failure.code(), absl::StrCat(failure.message(), "; ", consequence));
  marked.SetPayload(kPayload, absl::Cord());
  return marked;
}

std::string internal::CauseOf(const absl::Status& failure) {
  const absl::string_view message = failure.message();
  return std::string(MaybeApplied(failure) ? message.substr(0, message.rfind("; ")) : message);
}

}  // namespace embank
