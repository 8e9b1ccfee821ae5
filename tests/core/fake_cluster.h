// Shards in one process, whose messages to each other pass through a test's hands.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include <spdlog/spdlog.h>

#include "common/threads/mutex.h"
#include "server/coordinator/coordinator.h"

namespace embank::test {

enum class Message { kClaim, kSync, kDescribe, kShip, kActivate };

class FakeCluster : public Peers {
 public:
  // Calling it delivers the message. That may be done again, and later.
  using Delivery = std::function<absl::Status()>;
  // What the sender hears. It is called from several threads.
  using Network = std::function<absl::Status(Message, size_t to, const Delivery&)>;

  FakeCluster(const std::vector<int64_t>& memory_limits, Network network)
      : network_(std::move(network)) {
    spdlog::set_level(spdlog::level::off);
    for (const int64_t limit : memory_limits) {
      const Shard& shard =
          shards.emplace_back(ShardOptions{.memory_limit = limit,
                                           .available_memory = [] { return 1 << 30; },
                                           .peers = this,
                                           .move_patience = absl::Milliseconds(300)});
      members.push_back({"shard:" + std::to_string(shards.size()), shard.instance()});
    }
    for (Shard& shard : shards)
      coordinators.emplace_back(
          shard, *this, Coordinator::Options{absl::Milliseconds(300), absl::Milliseconds(5)});
  }

  ~FakeCluster() override {
    MutexLock lock(waking_);
    stopping_ = true;
    lock.Unlock();
    coordinators.clear();
    for (Shard& shard : shards) shard.Halt();
  }

  std::deque<Shard> shards;
  std::vector<Member> members;
  std::deque<Coordinator> coordinators;

 private:
  size_t IndexOf(const Member& member) const {
    return std::find(members.begin(), members.end(), member) - members.begin();
  }

  absl::Status Claim(const Member& member, uint64_t generation,
                     absl::Duration /*timeout*/) override {
    const size_t to = IndexOf(member);
    return network_(Message::kClaim, to, [=, this] { return shards[to].Claim(generation); });
  }

  void Release(std::span<const Member> claimed, uint64_t generation,
               absl::Duration /*timeout*/) override {
    for (const Member& member : claimed) shards[IndexOf(member)].Release(generation);
  }

  std::vector<absl::StatusOr<Outcome>> Sync(std::span<const Member> all, const Catalog& catalog,
                                            absl::Duration timeout) override {
    std::vector<absl::Status> heard;
    for (const Member& member : all) {
      const size_t to = IndexOf(member);
      heard.push_back(network_(Message::kSync, to, [=, this] {
        absl::Status adopted = shards[to].Adopt(catalog);
        MutexLock lock(waking_);
        if (!stopping_ && coordinators[to].IsInCharge()) coordinators[to].Wake();
        return adopted;
      }));
    }
    std::vector<absl::StatusOr<Outcome>> outcomes;
    for (size_t i = 0; i < all.size(); ++i) {
      outcomes.push_back(
          heard[i].ok()
              ? absl::StatusOr<Outcome>(shards[IndexOf(all[i])].WaitForWork(After(timeout / 2)))
              : heard[i]);
    }
    return outcomes;
  }

  std::vector<absl::StatusOr<ShardReport>> Describe(std::span<const Member> all,
                                                    absl::Duration /*timeout*/) override {
    std::vector<absl::StatusOr<ShardReport>> reports;
    for (const Member& member : all) {
      const absl::Status heard = network_(Message::kDescribe, IndexOf(member), absl::OkStatus);
      reports.push_back(
          heard.ok() ? absl::StatusOr<ShardReport>(shards[IndexOf(member)].Report(std::nullopt))
                     : heard);
    }
    return reports;
  }

  absl::Status Ship(const Member& receiver, const Shipment& shipment,
                    absl::Duration /*timeout*/) override {
    const size_t to = IndexOf(receiver);
    return network_(Message::kShip, to, [=, this] { return shards[to].Receive(shipment); });
  }

  absl::Status Activate(const Member& receiver, uint64_t generation, uint64_t move,
                        absl::Duration /*timeout*/) override {
    const size_t to = IndexOf(receiver);
    return network_(Message::kActivate, to,
                    [=, this] { return shards[to].Activate(generation, move); });
  }

  const Network network_;
  Mutex waking_;
  bool stopping_ ABSL_GUARDED_BY(waking_) = false;
};

}  // namespace embank::test
