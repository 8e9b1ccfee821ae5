#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <embank/files.h>

#include "common/model/catalog.h"

namespace embank::internal {

// What one rank tells the others after a step of a save or a restore.
struct RankNote {
  std::optional<Layout> layout = {};
  std::vector<TableReport> tables = {};
  std::vector<uint64_t> numbers = {};
  std::string text = {};
};

// For notes that do not fit each other.
inline absl::Status RanksDiffer() {
  return absl::InvalidArgumentError(
      "the ranks must all make the same call, on the same checkpoint and tables");
}

// The ranks that share a save or a restore; without `parallel` there is only one. All take the same
// steps, and a step that fails on one fails on all, so that none is left waiting.
class Ranks {
 public:
  using Step = absl::FunctionRef<absl::Status(RankNote&)>;

  static absl::StatusOr<Ranks> Of(const std::optional<Parallel>& parallel);

  int64_t rank() const { return parallel_.rank; }
  int64_t size() const { return parallel_.world_size; }

  // Runs `step` on every rank, and returns their notes.
  absl::StatusOr<std::vector<RankNote>> OnEach(Step step) const;

  // Runs it on rank 0 alone, and returns its note on all.
  absl::StatusOr<RankNote> OnFirst(Step step) const;

 private:
  explicit Ranks(Parallel parallel) : parallel_(std::move(parallel)) {}

  Parallel parallel_;
};

}  // namespace embank::internal
