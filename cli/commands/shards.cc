// `embank shards add` and `embank shards remove`.
#include <algorithm>

#include <absl/strings/str_join.h>
#include <embank/cluster_status.h>

#include "cli/commands/long_job.h"
#include "cli/commands/report.h"
#include "common/base/address.h"
#include "common/base/status_macros.h"

namespace embank::cli {
namespace {

using Change = decltype(&Client::AddShards);

// Its members, and with two copies those that it has gone on without.
absl::StatusOr<size_t> CountShards(const Client& client, const ShardsFlags& flags) {
  EMBANK_ASSIGN_OR_RETURN(
      const ClusterStatus status,
      GetClusterStatus(client.addresses(), absl::Seconds(1), flags.credentials));
  return client.addresses().size() + std::ranges::count(status.shards, true, &ShardStatus::missing);
}

absl::StatusOr<int> Reshard(const ShardsFlags& flags, Change change) {
  const std::vector<std::string> addresses = SplitAddresses(absl::StrJoin(flags.addresses, ","));
  if (addresses.empty()) return absl::InvalidArgumentError("name at least one shard, as HOST:PORT");
  for (const std::string& address : addresses)
    EMBANK_RETURN_IF_ERROR(ValidateShardAddress(address));
  EMBANK_ASSIGN_OR_RETURN(const Client client, Connect(flags));
  const bool removes = change == &Client::RemoveShards;
  EMBANK_ASSIGN_OR_RETURN(const size_t before, removes ? CountShards(client, flags) : size_t{0});
  int64_t moved = 0;
  {
    LongJob job("moving partitions");
    const absl::StatusOr<int64_t> result = (client.*change)(addresses, {.progress = job.bar()});
    EMBANK_RETURN_IF_ERROR(AsFailure(result.status()));
    moved = *result;
  }
  const std::vector<std::string> shards = client.addresses();
  // It is no failure, so that the command can be run again.
  if (removes && before < CountShards(client, flags).value_or(0) + addresses.size())
    std::cerr << "embank: not all of those were members; stop none that the cluster still lists\n";
  if (flags.json) {
    PrintJson({{"moved_partitions", moved}, {"shards", shards}});
  } else {
    std::cout << "moved " << Plural(moved, "partition") << "; the cluster is "
              << absl::StrJoin(shards, ",") << '\n';
  }
  return kDone;
}

}  // namespace

absl::StatusOr<int> AddShards(const ShardsFlags& flags) {
  return Reshard(flags, &Client::AddShards);
}

absl::StatusOr<int> RemoveShards(const ShardsFlags& flags) {
  return Reshard(flags, &Client::RemoveShards);
}

}  // namespace embank::cli
