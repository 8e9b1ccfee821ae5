#include "server/moves/catch_up.h"

#include <algorithm>
#include <chrono>

#include "common/base/status_macros.h"

namespace embank {

absl::Status CatchUp::UntilLittleIsLeft() {
  constexpr absl::Duration kShortPause = absl::Milliseconds(20);
  constexpr size_t kFewBytes = size_t{256} << 10;
  constexpr std::chrono::milliseconds kShortestDelay{2};
  constexpr std::chrono::milliseconds kLongestDelay{64};
  constexpr int kMostPasses = 24;
  size_t before = SIZE_MAX;
  for (int pass = 1;; ++pass) {
    EMBANK_RETURN_IF_ERROR(packer_.Flush());
    const size_t written = packer_.WrittenBytes();
    const double in_a_pause =
        static_cast<double>(packer_.sent_bytes()) *
        absl::FDivDuration(kShortPause, absl::FromChrono(Clock::now() - started_));
    if (written <= kFewBytes || static_cast<double>(written) <= in_a_pause || pass >= kMostPasses)
      return absl::OkStatus();
    if (written > before / 2)
      committer_.set_delay(std::clamp(2 * committer_.delay(), kShortestDelay, kLongestDelay));
    before = written;
    EMBANK_RETURN_IF_ERROR(packer_.AddWrittenRows());
  }
}

}  // namespace embank
