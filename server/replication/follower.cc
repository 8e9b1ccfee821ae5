#include "server/replication/follower.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "server/replication/replay.h"

namespace embank {
namespace {

// The sender may have got a roster a moment earlier than this shard.
constexpr absl::Duration kForALaterRoster = absl::Milliseconds(100);

bool HasTablesOf(const std::shared_ptr<const Holdings>& holdings, uint64_t version) {
  return holdings && holdings->catalog.protection->tables_version >= version;
}

}  // namespace

absl::StatusOr<wire::Message> AcceptEntry(SharedNode& node, const wire::Message& entry,
                                          std::shared_ptr<wire::Arena> reply_memory) {
  Shard& shard = node.shard();
  EMBANK_ASSIGN_OR_RETURN(const auto reader, EntryReader::Open(entry));
  if (!HasTablesOf(shard.holdings(), reader->tables_version()))
    shard.WaitForVersion(reader->tables_version());
  v1::Acceptance reply;
  const ReaderLock replaying(shard.copies().replays());
  const std::shared_ptr<const Holdings> holdings = shard.holdings();
  if (HasTablesOf(holdings, reader->tables_version()) && shard.CheckDevice().ok()) {
    EMBANK_RETURN_IF_ERROR(reader->ReadItems(*holdings));
    std::vector<uint32_t> partitions;
    partitions.reserve(reader->places().size());
    const failover::LocalCopies::Accepting accepting =
        SharedNode::Access(node)->copies().BeginAccept(reader->places());
    for (const failover::Place& place : accepting.places) {
      if (place.partition < holdings->catalog.layout.PartitionCount())
        partitions.push_back(place.partition);
    }
    const absl::Status status = CatchExhaustion("it", [&] {
      reader->Apply(partitions, /*is_primary=*/false);
      return absl::OkStatus();
    });
    if (!status.ok()) shard.copy_state().Fail(status);
    SharedNode::Access(node)->copies().EndAccept(accepting);
    reply.set_instance(accepting.answer.instance);
    reply.set_version(accepting.answer.version);
    if (shard.CheckDevice().ok())
      reply.mutable_partitions()->Add(accepting.answer.partitions.begin(),
                                      accepting.answer.partitions.end());
  }
  const MemoryBudget& budget = shard.memory().budget;
  reply.set_full(budget.used() - budget.borrowed() > budget.limit() ||
                 shard.copy_state().machine_is_full());
  return wire::MessageWriter(std::move(reply_memory)).Finish(reply);
}

absl::Status TakeJoinShipment(SharedNode& node, const Shipment& shipment) {
  using Shipping = failover::LocalCopies::Shipping;
  {
    SharedNode::Access access(node);
    const Deadline deadline = After(kForALaterRoster);
    Shipping verdict = Shipping::kNotYet;
    do {
      verdict =
          access->copies().BeginShipment(shipment.partition, shipment.move, shipment.sequence);
    } while (verdict == Shipping::kNotYet && access.Wait(SharedNode::kRoster, deadline));
    if (verdict == Shipping::kNotYet) return absl::UnavailableError("it is not ready for the join");
    if (verdict == Shipping::kOver) return absl::AbortedError("the join is over");
    if (verdict == Shipping::kHad) return absl::OkStatus();
  }
  absl::Status status = CatchExhaustion("it", [&] {
    const std::shared_ptr<const Holdings> holdings = node.shard().holdings();
    if (!holdings) return absl::AbortedError("the join is over");
    EMBANK_RETURN_IF_ERROR(node.shard().copies().Fill(*holdings, shipment));
    return node.shard().CheckDevice();
  });
  const SharedNode::Access access(node);
  access->copies().EndShipment(
      shipment.partition, status.ok(),
      shipment.completes ? std::optional(shipment.last_entry) : std::nullopt);
  if (!status.ok()) access.Wake(SharedNode::kDuties);
  return status;
}

}  // namespace embank
