#include "server/moves/sender.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>
#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"
#include "common/model/features.h"
#include "common/threads/retry.h"
#include "server/moves/catch_up.h"
#include "server/moves/packer.h"
#include "server/moves/partition_transfer.h"

namespace embank {
namespace {

using std::chrono::milliseconds;

// A pause that lasts this long is called off, and the next one may last twice as long.
constexpr absl::Duration kLongestFirstPause = absl::Milliseconds(150);

constexpr milliseconds kWhileACutLasts{5};

constexpr Pauses kShipPauses{absl::Milliseconds(2)};
constexpr Pauses kActivatePauses{absl::Milliseconds(5)};

absl::Status SenderStopped() {
  return absl::AbortedError("the sending shard stopped during the move");
}

}  // namespace

Sender::Sender(MoveContext context, const Catalog& catalog, Tables tables, Stage stage)
    : context_(context),
      move_(*catalog.move),
      generation_(catalog.layout.generation),
      receiver_(catalog.layout.members[move_.to]),
      own_partitions_(catalog.layout.PartitionsOf(catalog.layout.OwnerOf(move_.partition))),
      tables_(std::move(tables)),
      has_epochs_(std::ranges::any_of(catalog.tables,
                                      [](const TableEntry& entry) { return entry.epoch != 0; })),
      longest_pause_(kLongestFirstPause),
      stage_(stage),
      outcome_(stage == Stage::kAbandoned ? Outcome::Done(SenderStopped()) : Outcome()) {}

void Sender::Start() {
  if (thread_.joinable() || Wait(Clock::now()).done) return;
  stopping_ = false;
  thread_ = std::thread([this] { Run(); });
}

void Sender::Stop() {
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

Outcome Sender::Wait(Deadline deadline) {
  MutexLock lock(mutex_);
  while (!outcome_.done && done_.WaitUntil(mutex_, deadline)) {
  }
  return outcome_;
}

void Sender::Report(const Outcome& outcome) {
  MutexLock lock(mutex_);
  outcome_ = outcome;
  if (outcome.done) done_.NotifyAll();
}

void Sender::Run() {
  const InterruptScope scope([this] { return stopping_.load(); });
  if (stage_ == Stage::kCopying) {
    const absl::Status copied = CatchExhaustion("the sending shard", [this] { return Copy(); });
    Resume();
    context_.committer.set_delay(milliseconds(0));
    SetWatched(false);
    if (!copied.ok()) {
      stage_ = Stage::kAbandoned;
      ++context_.counts.abandoned;
      return Report(Outcome::Done(stopping_ ? SenderStopped() : copied));
    }
  }
  const bool answered = Activate();
  IgnoringExhaustion([this] { Free(); });
  if (answered) Report(Outcome::Done());
}

// An older shard would apply a late write whose mark has expired here, or that is from before a
// table's restore.
absl::Status Sender::CheckReceiver() const {
  const auto has_forgotten = [](const auto& table) {
    return table.second->marks().forgotten() != 0;
  };
  Features needed;
  if (std::ranges::any_of(tables_, has_forgotten)) needed.emplace_back(kMarksExpire);
  if (has_epochs_) needed.emplace_back(kTableRestores);
  if (needed.empty()) return absl::OkStatus();
  EMBANK_ASSIGN_OR_RETURN(const ShardReport report,
                          context_.peers->Describe({&receiver_, 1}, context_.patience)[0]);
  return CheckFeatures(receiver_.address, report.features, needed);
}

absl::Status Sender::Copy() {
  EMBANK_RETURN_IF_ERROR(CheckReceiver());
  EMBANK_RETURN_IF_ERROR(AwaitCuts());
  SetWatched(true);
  Packer packer(tables_, move_.partition, [this](Shipment& shipment) { return Send(shipment); });
  CatchUp catch_up(packer, context_.committer);
  EMBANK_RETURN_IF_ERROR(packer.AddAllRows());
  while (true) {
    EMBANK_RETURN_IF_ERROR(catch_up.UntilLittleIsLeft());
    if (!Pause()) {
      EMBANK_RETURN_IF_ERROR(AwaitCuts());
      continue;
    }
    EMBANK_RETURN_IF_ERROR(packer.AddWrittenRows());
    EMBANK_RETURN_IF_ERROR(packer.Complete());
    if (paused_until_) return GiveUp();
  }
}

absl::Status Sender::Send(Shipment& shipment) {
  shipment.generation = generation_;
  shipment.move = move_.number;
  shipment.sequence = ++sequence_;
  context_.counts.CountSent(shipment);
  Retry retry(kShipPauses, context_.patience);
  while (!stopping_) {
    if (paused_until_ && Clock::now() >= *paused_until_) {
      Resume();
      longest_pause_ *= 2;
    }
    absl::Status status = context_.peers->Ship(
        receiver_, shipment, paused_until_ ? Until(*paused_until_) : retry.time_left());
    if (status.ok()) Report(Outcome::Waiting(status, sequence_ + waits_));
    if (!IsTransient(status) || !retry.Pause()) return status;
  }
  return SenderStopped();
}

void Sender::SetWatched(bool watched) {
  for (const auto& [id, table] : tables_)
    PartitionTransfer(*table, move_.partition).SetWatched(watched);
}

absl::Status Sender::AwaitCuts() {
  context_.committer.set_delay(milliseconds(0));
  while (!context_.cuts.empty()) {
    if (stopping_) return SenderStopped();
    Report(Outcome::Waiting(absl::OkStatus(), sequence_ + ++waits_));
    std::this_thread::sleep_for(kWhileACutLasts);
  }
  return absl::OkStatus();
}

bool Sender::Pause() {
  const Gate::Closed closed(context_.gate);
  if (!context_.cuts.empty()) return false;
  paused_until_ = After(std::min(longest_pause_, context_.patience));
  for (const auto& [id, table] : tables_) table->SetServed(move_.partition, false);
  context_.rounds.Cancel(move_.partition);
  return true;
}

void Sender::Resume() {
  if (!std::exchange(paused_until_, std::nullopt)) return;
  const Gate::Closed closed(context_.gate);
  for (const auto& [id, table] : tables_) table->SetServed(move_.partition, true);
}

absl::Status Sender::GiveUp() {
  if (!context_.device.failure().empty())
    return absl::DataLossError("the sending shard's GPU has failed: " + context_.device.failure());
  const Gate::Closed closed(context_.gate);
  for (const auto& [id, table] : tables_) table->SetCounted(move_.partition, false);
  paused_until_.reset();
  stage_ = Stage::kGivenUp;
  ++context_.counts.sent;
  return absl::OkStatus();
}

bool Sender::Activate() {
  Retry retry(kActivatePauses, absl::InfiniteDuration());
  while (!stopping_) {
    const absl::Status status =
        context_.peers->Activate(receiver_, generation_, move_.number, absl::Seconds(1));
    if (status.ok()) return true;
    // The receiver may have taken writes before it lost the partition, so the copy here could be
    // stale. It is not served again.
    if (absl::IsDataLoss(status)) {
      spdlog::error("partition {} is lost with its new owner: {}", move_.partition,
                    std::string(status.message()));
      return true;
    }
    Report(Outcome::Waiting(status, sequence_));
    retry.Pause();
  }
  return false;
}

void Sender::Free() {
  for (const auto& [id, table] : tables_) {
    PartitionTransfer(*table, move_.partition).Discard();
    if (!move_.pack || !table->index().can_add_rows()) continue;
    for (const uint32_t partition : own_partitions_) {
      if (stopping_) break;
      table->Compact({&partition, 1});
      Report(Outcome::Waiting(absl::OkStatus(), ++sequence_));
    }
  }
}

}  // namespace embank
