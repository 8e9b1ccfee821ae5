// Reads one shard's share of a checkpoint, without the optimizers' state.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "io/checkpoint/manifest.h"
#include "server/cluster/holdings.h"

namespace embank {

// A hash that is the same in every process, and never 0.
uint64_t Fingerprint(const std::string& text);

struct CheckpointSource {
  // Checks the manifests of its chain, and that every file is there with its size.
  static absl::StatusOr<CheckpointSource> Open(const std::filesystem::path& directory,
                                               std::optional<DType> dtype = {});

  // RESOURCE_EXHAUSTED if a member's share will not fit. For growing tables it is an estimate.
  absl::Status CheckFits(const Layout& layout, uint32_t member, int64_t memory_limit) const;

  // `advance` gets the rows of each file as it is read, and ends the work by returning false.
  absl::StatusOr<Holdings> Load(const Layout& layout, uint32_t member, const TableMemory& memory,
                                absl::FunctionRef<bool(size_t)> advance) const;

  std::filesystem::path directory;
  io::Manifest manifest;
  uint64_t fingerprint = 0;         // Copies of a checkpoint have the same.
  std::optional<DType> dtype = {};  // Its tables are served frozen, in this type.
};

}  // namespace embank
