#include "cli/flags/shard_flags.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "cli/flags/table_flags.h"
#include "cli/flags/units.h"
#include "common/base/status_macros.h"
#include "common/base/text.h"
#include "common/model/layout.h"
#include "common/rows/simd.h"
#include "server/storage/host_memory.h"

namespace embank::cli {

absl::StatusOr<std::optional<int>> ParseDevice(const std::string& device) {
  if (device == "cpu") return std::nullopt;
  if (device == "cuda") return 0;
  absl::string_view digits = device;
  int index = 0;
  if (absl::ConsumePrefix(&digits, "cuda:") &&
      std::all_of(digits.begin(), digits.end(), absl::ascii_isdigit) &&
      absl::SimpleAtoi(digits, &index)) {
    return index;
  }
  return absl::InvalidArgumentError(Quote(device) + " is not a device; write cpu or cuda:N");
}

absl::StatusOr<ListenAddress> ReadListenAddress(const char* flag, const std::string& text) {
  const absl::StatusOr<HostPort> wanted = ParseHostPort(text);
  EMBANK_RETURN_IF_ERROR(About(flag, wanted.status()));
  return ResolveListenAddress(*wanted);
}

absl::StatusOr<absl::Duration> ReadLease(const ShardFlags& flags) {
  absl::Duration lease = absl::Seconds(2);
  if (flags.lease.empty() || (absl::ParseDuration(flags.lease, &lease) &&
                              lease >= absl::Milliseconds(100) && lease <= absl::Minutes(5)))
    return lease;
  return absl::InvalidArgumentError("--lease: " + Quote(flags.lease) +
                                    " is not a time from 100ms to 5m, such as 2s");
}

absl::Status CheckShardFlags(const ShardFlags& flags) {
  EMBANK_RETURN_IF_ERROR(ReadLease(flags).status());
  if (flags.replicas == 1 && !flags.lease.empty())
    return absl::InvalidArgumentError("--lease needs --replicas 2");
  if (flags.replicas == 2 && !flags.checkpoint.empty())
    return absl::InvalidArgumentError(
        "shards that serve a checkpoint keep one copy, so leave out --replicas");
  if (flags.partitions != 0)
    EMBANK_RETURN_IF_ERROR(About("--partitions", ValidatePartitionCount(flags.partitions)));
  if (!flags.simd.empty()) EMBANK_RETURN_IF_ERROR(About("--simd", UseSimdTarget(flags.simd)));
  if (!flags.dtype.empty()) EMBANK_RETURN_IF_ERROR(ParseDType(flags.dtype).status());
  if (flags.memory_limit.empty()) return absl::OkStatus();
  return About("--memory-limit", ParseSize(flags.memory_limit, int64_t{1} << 40).status());
}

absl::StatusOr<int64_t> HostMemoryLimit(const ShardFlags& flags, int shards) {
  EMBANK_ASSIGN_OR_RETURN(const HostMemory memory, ReadHostMemory());
  if (flags.memory_limit.empty()) return DefaultMemoryLimit(memory.total, shards);
  return ParseSize(flags.memory_limit, memory.total);
}

}  // namespace embank::cli
