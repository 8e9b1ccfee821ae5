#include "server/moves/sender.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include <absl/strings/str_cat.h>
#include <embank/interrupt.h>
#include <spdlog/spdlog.h>

#include "common/base/exhaustion.h"
#include "common/base/status_macros.h"

namespace embank {
namespace {

using std::chrono::milliseconds;

// A pause is meant to take the first. At the second it is called off, and the next may take longer.
constexpr absl::Duration kShortPause = absl::Milliseconds(20);
constexpr absl::Duration kLongestFirstPause = absl::Milliseconds(150);

constexpr size_t kFewBytes = size_t{256} << 10;
constexpr milliseconds kLongestWriteDelay{64};
constexpr int kMostPasses = 24;

absl::Status Stopped() { return absl::AbortedError("the sending shard stopped during the move"); }

}  // namespace

Sender::Sender(Context context, const Catalog& catalog, Tables tables, Stage stage)
    : context_(context),
      move_(*catalog.move),
      generation_(catalog.layout.generation),
      receiver_(catalog.layout.members[move_.to]),
      own_partitions_(catalog.layout.PartitionsOf(catalog.layout.OwnerOf(move_.partition))),
      tables_(std::move(tables)),
      longest_pause_(kLongestFirstPause),
      stage_(stage),
      outcome_(stage == Stage::kAbandoned ? Outcome::Done(Stopped()) : Outcome()) {}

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
  std::unique_lock lock(mutex_);
  done_.wait_until(lock, deadline, [this] { return outcome_.done; });
  return outcome_;
}

void Sender::Report(const Outcome& outcome) {
  std::lock_guard lock(mutex_);
  outcome_ = outcome;
  if (outcome.done) done_.notify_all();
}

void Sender::Run() {
  const InterruptScope scope([this] { return stopping_.load(); });
  if (stage_ == Stage::kCopying) {
    const absl::Status copied = CatchExhaustion("the sending shard", [this] { return Copy(); });
    Resume();
    context_.gate.write_delay = milliseconds(0);
    for (const auto& [id, table] : tables_) table->Watch(move_.partition, false);
    if (!copied.ok()) {
      stage_ = Stage::kAbandoned;
      ++context_.gate.moves.abandoned;
      return Report(Outcome::Done(stopping_ ? Stopped() : copied));
    }
  }
  const bool answered = Activate();
  CatchExhaustion("", [this] {
    Free();
    return absl::OkStatus();
  }).IgnoreError();
  if (answered) Report(Outcome::Done());
}

absl::Status Sender::Copy() {
  for (const auto& [id, table] : tables_) table->Watch(move_.partition, true);
  Packer packer(tables_, move_.partition, [this](Shipment& shipment) { return Send(shipment); });
  const Deadline started = Clock::now();
  EMBANK_RETURN_IF_ERROR(packer.AddAllRows());
  size_t before = SIZE_MAX;
  for (int pass = 1;; ++pass) {
    EMBANK_RETURN_IF_ERROR(packer.Flush());
    const size_t written = packer.WrittenBytes();
    const double in_a_pause =
        static_cast<double>(packer.sent_bytes()) *
        absl::FDivDuration(kShortPause, absl::FromChrono(Clock::now() - started));
    if (written <= kFewBytes || static_cast<double>(written) <= in_a_pause || pass >= kMostPasses) {
      Pause();
      EMBANK_RETURN_IF_ERROR(packer.AddWrittenRows());
      EMBANK_RETURN_IF_ERROR(packer.Complete());
      if (paused_until_) return GiveUp();
      continue;
    }
    if (written > before / 2) {
      context_.gate.write_delay =
          std::clamp(2 * context_.gate.write_delay.load(), milliseconds(2), kLongestWriteDelay);
    }
    before = written;
    EMBANK_RETURN_IF_ERROR(packer.AddWrittenRows());
  }
}

absl::Status Sender::Send(Shipment& shipment) {
  shipment.generation = generation_;
  shipment.move = move_.number;
  shipment.sequence = ++sequence_;
  for (const Parcel& parcel : shipment.parcels)
    context_.gate.moves.sent_bytes += static_cast<int64_t>(parcel.ids.size() * parcel.record_bytes);
  const Deadline deadline = After(context_.patience);
  while (!stopping_) {
    if (paused_until_ && Clock::now() >= *paused_until_) {
      Resume();
      longest_pause_ *= 2;
    }
    absl::Status status =
        context_.peers.Ship(receiver_, shipment, Until(paused_until_.value_or(deadline)));
    if (status.ok()) Report(Outcome::Waiting(status, sequence_));
    if (!IsTransient(status) || Clock::now() >= deadline) return status;
    std::this_thread::sleep_for(milliseconds(2));
  }
  return Stopped();
}

void Sender::Pause() {
  std::lock_guard lock(context_.gate.lock);
  paused_until_ = After(std::min(longest_pause_, context_.patience));
  for (const auto& [id, table] : tables_) table->SetServed(move_.partition, false);
  context_.gate.rounds.Cancel(move_.partition);
}

void Sender::Resume() {
  if (!std::exchange(paused_until_, std::nullopt)) return;
  std::lock_guard lock(context_.gate.lock);
  for (const auto& [id, table] : tables_) table->SetServed(move_.partition, true);
}

absl::Status Sender::GiveUp() {
  if (!context_.device.failure().empty())
    return absl::DataLossError("the sending shard's GPU has failed: " + context_.device.failure());
  std::lock_guard lock(context_.gate.lock);
  for (const auto& [id, table] : tables_) table->SetCounted(move_.partition, false);
  paused_until_.reset();
  stage_ = Stage::kGivenUp;
  ++context_.gate.moves.sent;
  return absl::OkStatus();
}

bool Sender::Activate() {
  while (!stopping_) {
    const absl::Status status =
        context_.peers.Activate(receiver_, generation_, move_.number, absl::Seconds(1));
    if (status.ok()) return true;
    // It may have taken writes first, so the copy here could be older than its own.
    if (absl::IsDataLoss(status)) {
      spdlog::error("partition {} is lost with its new owner: {}", move_.partition,
                    std::string(status.message()));
      return true;
    }
    Report(Outcome::Waiting(status, sequence_));
    std::this_thread::sleep_for(milliseconds(5));
  }
  return false;
}

void Sender::Free() {
  for (const auto& [id, table] : tables_) {
    table->Discard(move_.partition);
    if (!move_.pack || !table->spec().grow) continue;
    for (const uint32_t partition : own_partitions_) {
      if (stopping_) break;
      table->Pack({&partition, 1});
      Report(Outcome::Waiting(absl::OkStatus(), ++sequence_));
    }
  }
}

}  // namespace embank
