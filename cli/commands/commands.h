// The subcommands. Each prints its results to stdout and returns its exit status, or an error for
// main to print. INVALID_ARGUMENT means wrong usage.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <embank/credentials.h>

#include "cli/flags/serve_flags.h"
#include "cli/flags/shard_flags.h"

namespace embank::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kWrongUsage = 2;

absl::StatusOr<int> Serve(const ServeFlags& flags);

struct LocalFlags {
  int shards = 0;
  int parent = 0;
  bool json = false;
  ShardFlags shard;
  std::vector<std::string> command;
};
absl::StatusOr<int> Local(const LocalFlags& flags);

// How a command reaches a cluster.
struct ClusterFlags {
  std::string cluster;
  Credentials credentials;
};

struct StatusFlags : ClusterFlags {
  bool wait = false;
  std::optional<double> timeout_seconds;
  bool watch = false;
  double interval_seconds = 1;
  bool json = false;
};
absl::StatusOr<int> Status(const StatusFlags& flags);

struct ResetFlags {
  StoreFlags store;
  Credentials credentials;
  bool yes = false;
};
absl::StatusOr<int> Reset(const ResetFlags& flags);

// What the commands that do long work on a cluster share.
struct JobFlags : ClusterFlags {
  double timeout_seconds = 30;
  bool json = false;
};

struct ShardsFlags : JobFlags {
  std::vector<std::string> addresses;
};
absl::StatusOr<int> AddShards(const ShardsFlags& flags);
absl::StatusOr<int> RemoveShards(const ShardsFlags& flags);

struct FileFlags : JobFlags {
  std::string path;
};

struct SaveFlags : FileFlags {
  std::vector<std::string> tables;
  std::string extra_file;
  int64_t keep_last = 0;
  bool incremental = false;
};
absl::StatusOr<int> Save(const SaveFlags& flags);

struct RestoreFlags : FileFlags {
  std::string extra_file;
  bool latest = false;
  std::vector<std::string> tables;  // Each is a list, such as "a,b=c".
  bool weights_only = false;
  bool lost_only = false;
};
absl::StatusOr<int> Restore(const RestoreFlags& flags);

struct InspectFlags {
  std::string path;
  bool verify = false;
  bool json = false;
};
absl::StatusOr<int> Inspect(const InspectFlags& flags);

struct VectorFlags : FileFlags {
  std::string table;
  std::string words_file;
  int64_t reserved_rows = 0;
};

struct ImportFlags : VectorFlags {
  std::string tensor;
  std::optional<bool> header;
  std::optional<bool> has_words;
  bool words_are_ids = false;
  std::string dtype = "float32";
  std::string optimizer;
  std::optional<double> lr;
  bool grow = false;
  bool replace = false;
};
absl::StatusOr<int> Import(const ImportFlags& flags);

struct ExportFlags : VectorFlags {
  std::string format;
  std::string dtype = "float32";
  bool stored_only = false;
};
absl::StatusOr<int> Export(const ExportFlags& flags);

absl::StatusOr<int> Devices(bool json);

// Empty or 0 stands for a flag that was not given.
struct PlanFlags {
  int64_t rows = 0;
  int64_t dim = 0;
  std::string dtype = "float32";
  std::string optimizer;
  int64_t stored_rows = 0;
  int64_t max_rows = 0;
  std::string shard_memory;
  int64_t partitions = 256;
  int64_t replicas = 1;
  std::string trainer_memory;
  int64_t ids_per_sample = 1;
  std::string model_bytes_per_sample;
  std::string model_bytes;
  bool json = false;
};
absl::StatusOr<int> PrintPlan(const PlanFlags& flags);

struct BenchFlags : ClusterFlags {
  int shards = 2;
  int64_t rows = 8'000'000;
  int64_t dim = 64;
  int64_t batch = 16'384;
  int64_t steps = 100;
  double compute_ms = 0;
  std::string transport = "auto";
  bool json = false;
};
absl::StatusOr<int> Bench(const BenchFlags& flags);

}  // namespace embank::cli
