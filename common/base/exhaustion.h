#pragma once

#include <new>
#include <system_error>

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

namespace embank {

// Runs `work`, so that running out of memory or threads fails the call and not the process. `who`
// is the subject of the message.
template <typename Work>
absl::Status CatchExhaustion(const char* who, Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(absl::StrCat(who, " ran out of memory during the call"));
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat(who, " ran out of resources: ", error.what()));
  }
}

// For work whose failure nobody waits to hear of.
template <typename Work>
void IgnoringExhaustion(Work work) {
  CatchExhaustion("", [&] {
    work();
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace embank
