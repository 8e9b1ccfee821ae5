// The subcommands that take a table from training to serving. They are as in commands.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "cli/commands/commands.h"

namespace embank::cli {

// What a copy and a mirror share.
struct TargetFlags : JobFlags {
  // It takes no credentials from the environment, which has those of the source.
  ClusterFlags to{"", {.tls_ca = "", .token_file = ""}};
  std::string dtype;

  JobFlags target() const { return {to, timeout_seconds}; }
};

struct CopyFlags : TargetFlags {
  std::string table;
  std::string name;
  int64_t rows = 0;
  int64_t max_rows = 0;
  std::string optimizer;
  std::optional<double> lr;
  bool replace = false;
};
absl::StatusOr<int> Copy(const CopyFlags& flags);

struct MirrorFlags : TargetFlags {
  std::vector<std::string> tables;
  std::string every;
  std::string metrics_listen;
};
absl::StatusOr<int> RunMirror(const MirrorFlags& flags);

struct NearestFlags : JobFlags {
  std::string table;
  std::vector<int64_t> ids;
  std::string queries_file;
  int64_t k = 10;
  std::string metric = "dot";
};
absl::StatusOr<int> Nearest(const NearestFlags& flags);

struct StatsFlags : JobFlags {
  std::string table;
};
absl::StatusOr<int> PrintStats(const StatsFlags& flags);

}  // namespace embank::cli
