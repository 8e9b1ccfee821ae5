#include "server/replication/filler.h"

#include <algorithm>
#include <optional>
#include <string>

#include <embank/interrupt.h>
#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/threads/retry.h"
#include "server/moves/catch_up.h"
#include "server/moves/partition_transfer.h"

namespace embank {

void Filler::Run() {
  Shard& shard = node_.shard();
  while (!node_.is_halted()) {
    std::optional<failover::Fill> fill;
    Member joiner;
    {
      SharedNode::Access node(node_);
      fill = node->copies().NextFill();
      if (fill) {
        joiner = {node->roster()->seats[*node->roster()->SeatOf(fill->joiner)].address,
                  fill->joiner};
        shard.copies().BeginSending(fill->partition);
      } else if (node.Wait(SharedNode::kRoster, After(node_.lease() / 2))) {
        continue;
      }
    }
    const absl::Status status = CatchExhaustion("the shard", [&] {
      if (!fill) CompactIfCalm();
      const std::shared_ptr<const Holdings> holdings = fill ? shard.holdings() : nullptr;
      if (!holdings) return absl::CancelledError();
      const absl::Status copied =
          CatchExhaustion("the shard", [&] { return Copy(*fill, holdings->tables, joiner); });
      for (const auto& [id, table] : holdings->tables)
        PartitionTransfer(*table, fill->partition).SetWatched(false);
      return copied;
    });
    if (!fill) continue;
    shard.copies().EndSending();
    shard.committer().set_delay({});
    if (!status.ok() && !absl::IsCancelled(status))
      spdlog::warn("gave up copying partition {}: {}", fill->partition,
                   std::string(status.message()));
    {
      const SharedNode::Access node(node_);
      node->copies().EndFill(*fill, status.ok() && shard.CheckDevice().ok());
      for (const auto signal : {SharedNode::kBeats, SharedNode::kStore, SharedNode::kEntries})
        node.Wake(signal);
    }
    primary_.Advance();
  }
}

absl::StatusOr<uint64_t> Filler::Pause(const failover::Fill& fill) {
  for (Retry retry({absl::Microseconds(50), absl::Milliseconds(2)}, kLongestWait);; retry.Pause()) {
    if (InterruptScope::Interrupted()) return absl::CancelledError();
    if (const std::optional<uint64_t> last = SharedNode::Access(node_)->copies().Pause(fill))
      return *last;
  }
}

// Writes wait during the pause, so the joiner has less time then.
absl::Status Filler::Copy(const failover::Fill& fill, const Tables& tables, const Member& joiner) {
  Shard& shard = node_.shard();
  const InterruptScope scope(
      [&] { return node_.is_halted() || !SharedNode::Access(node_)->copies().IsListed(fill); });
  uint64_t sequence = 0;
  std::optional<uint64_t> last;
  Deadline end_of_pause;
  Packer packer(tables, fill.partition, [&](Shipment& shipment) {
    shipment.move = fill.change;
    shipment.sequence = ++sequence;
    shipment.last_entry = last.value_or(0);
    shard.moves().CountSent(shipment);
    return peers_.Ship(joiner, shipment, last ? Until(end_of_pause) : 5 * node_.lease());
  });
  for (const auto& [id, table] : tables) PartitionTransfer(*table, fill.partition).SetWatched(true);
  CatchUp catch_up(packer, shard.committer());
  EMBANK_RETURN_IF_ERROR(packer.AddAllRows());
  EMBANK_RETURN_IF_ERROR(catch_up.UntilLittleIsLeft());
  EMBANK_ASSIGN_OR_RETURN(last, Pause(fill));
  end_of_pause = After(node_.lease() / 2);
  EMBANK_RETURN_IF_ERROR(packer.AddWrittenRows());
  return packer.Complete();
}

void Filler::CompactIfCalm() {
  Shard& shard = node_.shard();
  const failover::SharedRoster roster = node_.roster();
  const std::shared_ptr<const Holdings> holdings = shard.holdings();
  const int64_t discards = shard.copies().discards();
  if (!holdings || !roster || roster->HasJoins() || discards == compacted_after_) return;
  for (uint32_t partition = 0; partition < holdings->catalog.layout.PartitionCount(); ++partition) {
    if (node_.is_halted() || node_.roster() != roster) return;
    for (const auto& [id, table] : holdings->tables) {
      if (table->index().can_add_rows()) table->Compact({&partition, 1});
    }
  }
  compacted_after_ = discards;
}

}  // namespace embank
