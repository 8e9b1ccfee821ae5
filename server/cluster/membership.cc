#include "server/cluster/membership.h"

#include "common/base/status_macros.h"

namespace embank {
namespace {

constexpr absl::Duration kClaimLife = absl::Seconds(10);

absl::Status RestoredSince() {
  return absl::AbortedError(
      "a checkpoint has been restored since this client connected; call reconnect()");
}

// Whether a shard with `catalog` answers a call that names `generation`.
absl::Status CheckGeneration(const Catalog& catalog, uint64_t generation) {
  const Layout& layout = catalog.layout;
  if (generation ==
      (catalog.restoring ? RestorersGeneration(layout.generation) : layout.generation))
    return absl::OkStatus();
  if (catalog.restoring && generation == layout.generation) {
    return absl::AbortedError(
        "a restore is under way, or was cut short; wait for it to end, or run `embank restore DIR` "
        "again");
  }
  // Even of a generation that is no ancestor: if every shard restarted, none remembered it.
  return layout.ancestors.empty() ? LostRowsError() : RestoredSince();
}

}  // namespace

absl::Status LostRowsError() {
  return absl::DataLossError(
      "restarted and lost its rows; run `embank restore DIR`, or restart every shard to begin "
      "anew, with any --data-dir emptied");
}

std::shared_ptr<const Holdings> Membership::holdings() const {
  const auto* joined = As<Joined>();
  return joined != nullptr ? joined->holdings : nullptr;
}

absl::StatusOr<std::shared_ptr<const Holdings>> Membership::HoldingsOf(uint64_t generation) const {
  if (const auto* joined = As<Joined>()) {
    EMBANK_RETURN_IF_ERROR(CheckGeneration(joined->holdings->catalog, generation));
    return joined->holdings;
  }
  if (const auto* outside = As<Outside>())
    return outside->layout && outside->layout->Replaces(generation) ? RestoredSince()
                                                                    : outside->answer;
  if (As<Unloaded>() != nullptr || As<Loading>() != nullptr)
    return absl::UnavailableError("it has not loaded its checkpoint yet");
  if (const auto* failed = As<LoadFailed>()) return absl::DataLossError(failed->reason);
  if (const auto* removed = As<Removed>();
      removed != nullptr && removed->layout.generation == generation)
    return absl::FailedPreconditionError("it has been removed from the cluster");
  return claim_ == generation ? absl::UnavailableError("the cluster is forming") : LostRowsError();
}

bool Membership::WasRemovedSince(const Catalog& catalog) const {
  const auto* removed = As<Removed>();
  return removed != nullptr && removed->layout.generation == catalog.layout.generation &&
         removed->version >= catalog.version;
}

Phase Membership::phase() const {
  if (const auto* joined = As<Joined>()) {
    const Catalog& catalog = joined->holdings->catalog;
    if (catalog.restoring) return Phase::kRestoring;
    return catalog.protection && !catalog.protection->has_its_share ? Phase::kJoining
                                                                    : Phase::kReady;
  }
  if (const auto* outside = As<Outside>()) return outside->phase;
  if (As<Lost>() != nullptr || As<LoadFailed>() != nullptr) return Phase::kLost;
  if (As<Loading>() != nullptr) return Phase::kLoading;
  return TakenBy() != 0 ? Phase::kForming : Phase::kBlank;
}

void Membership::DescribeAbsence(ShardReport& report) const {
  const auto* failed = As<LoadFailed>();
  report.claimed = As<Loading>() != nullptr || failed != nullptr || TakenBy() != 0;
  if (failed != nullptr && report.failure.empty()) report.failure = failed->reason;
  if (const auto* lost = As<Lost>()) report.last_layout = lost->layout;
  if (const auto* removed = As<Removed>()) report.last_layout = removed->layout;
  if (const auto* outside = As<Outside>()) report.last_layout = outside->layout;
}

absl::Status Membership::Claim(uint64_t generation) {
  if (generation == 0) return absl::InvalidArgumentError("the claim names no generation");
  if (As<Outside>() != nullptr)
    return absl::FailedPreconditionError(
        "it was started with --replicas 2, and the others were not");
  if (const uint64_t holder = TakenBy(); holder != 0 && holder != generation)
    return absl::AbortedError("another cluster has claimed it");
  claim_ = generation;
  claim_expiry_ = After(kClaimLife);
  return absl::OkStatus();
}

void Membership::Release(uint64_t generation) {
  if (claim_ == generation) claim_ = 0;
}

uint64_t Membership::TakenBy() const {
  if (const auto* joined = As<Joined>()) return joined->holdings->catalog.layout.generation;
  return Clock::now() < claim_expiry_ ? claim_ : 0;
}

}  // namespace embank
