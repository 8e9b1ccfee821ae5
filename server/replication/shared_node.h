#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include <absl/time/time.h>

#include "common/threads/deadline.h"
#include "common/threads/mutex.h"
#include "server/cluster/shard.h"
#include "server/failover/node.h"

namespace embank {

// The protocol's state, as a shard's threads share it. Thread-safe.
class SharedNode {
 public:
  // Each is for the threads that wait for one thing.
  enum Signal { kBeats, kEntries, kStore, kStoreAnswer, kDuties, kRoster, kSignals };

  // Holds the lock. When it lets go, the shard's leases are up to date, and a new roster has woken
  // every thread.
  class Access {
   public:
    explicit Access(SharedNode& shared) ABSL_NO_THREAD_SAFETY_ANALYSIS : shared_(shared) {
      shared_.mutex_.Lock();
    }
    ~Access() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      shared_.Publish();
      shared_.mutex_.Unlock();
    }
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;

    failover::Node* operator->() const { return &shared_.node_; }
    failover::Node& operator*() const { return shared_.node_; }

    // False if the deadline has passed, or the shard has halted.
    bool Wait(Signal signal, Deadline deadline) ABSL_NO_THREAD_SAFETY_ANALYSIS {
      shared_.Publish();
      return !shared_.is_halted() && shared_.signals_[signal].WaitUntil(shared_.mutex_, deadline) &&
             !shared_.is_halted();
    }
    void Wake(Signal signal) const { shared_.signals_[signal].NotifyAll(); }

   private:
    SharedNode& shared_;
  };

  SharedNode(Shard& shard, const failover::Node::Options& options)
      : shard_(shard), lease_(absl::FromChrono(options.lease)), node_(options, BootTime()) {}

  Shard& shard() const { return shard_; }
  const std::string& name() const { return shard_.copy_state().name(); }
  absl::Duration lease() const { return lease_; }

  failover::SharedRoster roster() { return Access(*this)->roster(); }

  // While it is halted, every wait ends at once.
  bool is_halted() const { return is_halted_; }
  void SetHalted(bool halted) {
    const Access access(*this);
    is_halted_ = halted;
    WakeAll();
  }

  // Commits a change, and returns whether that is over. If not, it may still come about, but only
  // soon: an outage of the store must not leave one waiting that its client has given up.
  bool Change(const failover::Proposal& proposal, Deadline deadline) {
    Access node(*this);
    const auto is_over = [&] { return node->roster() && proposal.is_over(*node->roster()); };
    const auto has_lapsed = [end = deadline + kProposalLife] { return Clock::now() > end; };
    node->Propose(failover::Proposal{
        [=](failover::Roster& next) { return !has_lapsed() && proposal.edit(next); },
        [=](const failover::Roster& roster) { return has_lapsed() || proposal.is_over(roster); },
        proposal.needs_coordinator});
    node.Wake(kStore);
    while (!is_over() && node.Wait(kRoster, deadline)) {
    }
    if (is_over()) node->Propose(std::nullopt);
    return is_over();
  }

  // Whether the store answers now, and has the catalog.
  bool ReachesStore(Deadline deadline) {
    Access node(*this);
    const failover::Time began = BootTime();
    node->AskStoreAgain();
    node.Wake(kStore);
    while (node->watch().store_asked() < began && node.Wait(kStoreAnswer, deadline)) {
    }
    return node->watch().store_asked() >= began &&
           node->store_state() == failover::Node::StoreState::kUp;
  }

 private:
  static constexpr std::chrono::seconds kProposalLife{2};

  void WakeAll() {
    for (CondVar& signal : signals_) signal.NotifyAll();
  }

  void Publish() {
    shard_.copy_state().SetReadableUntil(node_.copies().ReadableUntil());
    if (published_ == node_.roster()) return;
    published_ = node_.roster();
    WakeAll();
  }

  Shard& shard_;
  const absl::Duration lease_;
  std::atomic<bool> is_halted_ = false;

  Mutex mutex_;  // No other lock is taken under it, but those that are held only briefly.
  failover::Node node_;
  failover::SharedRoster published_;
  std::array<CondVar, kSignals> signals_;
};

}  // namespace embank
