#include "client/routing/routes.h"

namespace embank::internal {

Routes::Routes(std::shared_ptr<const Cluster> cluster, std::span<const uint32_t> partitions,
               size_t ways)
    : cluster_(std::move(cluster)),
      ways_(ways),
      // Each call through shared memory takes a large buffer, so many at once would cost too much.
      reach_(ways > 1 ? wire::Reach::kGeneral : wire::Reach::kFastest) {
  const Layout& layout = cluster_->layout;
  PartitionMap narrowed(std::vector<uint32_t>(layout.PartitionCount(), open_count()));
  std::vector<size_t> dealt(layout.members.size());
  for (const uint32_t partition : partitions) {
    const uint32_t member = layout.OwnerOf(partition);
    narrowed.SetOwner(partition, member * ways + dealt[member]++ % ways);
  }
  narrowed_ = std::move(narrowed);
}

}  // namespace embank::internal
