#include "common/rows/simd.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/base/text.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/rows/simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

namespace embank::HWY_NAMESPACE {
int64_t Target() { return HWY_TARGET; }
}  // namespace embank::HWY_NAMESPACE

#if HWY_ONCE
namespace embank {
namespace {

HWY_EXPORT(Target);

std::string NameOf(int64_t target) { return absl::AsciiStrToLower(hwy::TargetName(target)); }

// Asked once, because asking resets Highway's choice.
const std::vector<int64_t>& Runnable() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> SimdTargets() {
  std::vector<std::string> names;
  for (int64_t target : Runnable()) names.push_back(NameOf(target));
  return names;
}

std::string ActiveSimdTarget() { return NameOf(HWY_DYNAMIC_DISPATCH(Target)()); }

absl::Status UseSimdTarget(const std::string& name) {
  for (int64_t target : Runnable()) {
    if (NameOf(target) == absl::AsciiStrToLower(name)) {
      hwy::GetChosenTarget().Update(target);
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("this CPU has no SIMD target ", Quote(name),
                                                 "; it runs ", absl::StrJoin(SimdTargets(), ", ")));
}

}  // namespace embank
#endif
