#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>
#include <embank/interrupt.h>

#include "common/base/status_macros.h"
#include "io/base/output.h"

namespace embank::io {

// Finds the repeats among any number of hashes, with about `most_in_memory` of them in memory. The
// rest wait in a scratch file.
class Repeats {
 public:
  Repeats() = default;
  explicit Repeats(size_t most_in_memory) : most_in_memory_(most_in_memory) {}

  // Whether `hash` is one of those in memory.
  absl::StatusOr<bool> Add(uint64_t hash) {
    if (seen_.size() < most_in_memory_) return !seen_.insert(hash).second;
    if (seen_.contains(hash)) return true;
    buffer_.push_back(hash);
    if (buffer_.size() == kBuffered) EMBANK_RETURN_IF_ERROR(Spill());
    return false;
  }

  // How many repeats Add could not tell. It is the last call.
  absl::StatusOr<int64_t> CountTheRest() {
    EMBANK_RETURN_IF_ERROR(Spill());
    int64_t repeats = 0;
    const size_t passes = (spilled_ + most_in_memory_ - 1) / most_in_memory_;
    for (size_t pass = 0; pass < passes; ++pass) {
      seen_.clear();
      for (size_t first = 0; first < spilled_; first += kBuffered) {
        if (InterruptScope::Interrupted()) return absl::CancelledError("interrupted");
        buffer_.resize(std::min(kBuffered, spilled_ - first));
        EMBANK_RETURN_IF_ERROR(ReadAt(scratch_->file, scratch_->path, first * sizeof(uint64_t),
                                      std::as_writable_bytes(std::span(buffer_))));
        for (uint64_t hash : buffer_) {
          if (hash % passes == pass && !seen_.insert(hash).second) ++repeats;
        }
      }
    }
    return repeats;
  }

 private:
  static constexpr size_t kBuffered = 1 << 16;

  absl::Status Spill() {
    if (buffer_.empty()) return absl::OkStatus();
    if (!scratch_) {
      EMBANK_ASSIGN_OR_RETURN(scratch_, ScratchFile::Create());
    }
    spilled_ += buffer_.size();
    const std::vector<uint64_t> hashes = std::exchange(buffer_, {});
    return WriteAll(scratch_->file, scratch_->path, std::as_bytes(std::span(hashes)));
  }

  const size_t most_in_memory_ = 3'500'000;  // They take 38 MB.
  absl::flat_hash_set<uint64_t> seen_;
  std::vector<uint64_t> buffer_;
  std::optional<ScratchFile> scratch_;
  size_t spilled_ = 0;
};

}  // namespace embank::io
