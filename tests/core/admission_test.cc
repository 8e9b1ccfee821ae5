#include "server/rpc/admission.h"

#include <deque>
#include <random>
#include <thread>

#include <gtest/gtest.h>

namespace embank::test {
namespace {

using Caller = Admission::Caller;

struct Call : Admission::Call {
  void Admit() override { admitted = true; }
  void Shed() override { shed = true; }
  void Evict() override { evicted = true; }

  std::atomic<bool> admitted = false;
  std::atomic<bool> shed = false;
  std::atomic<bool> evicted = false;
};

class Admitting : public testing::Test {
 protected:
  Call& Request(Caller caller, int64_t bytes) {
    admission_.Request(calls_.emplace_back(), caller, bytes);
    return calls_.back();
  }

  std::deque<Call> calls_;
  AdmissionCounts counts_;
  Admission admission_{{.bytes = 100, .patience = absl::Hours(1)}, counts_};
};

TEST_F(Admitting, ProvenCallersTakeTurns) {
  Call& first = Request(Caller::kProven, 60);
  Call& large = Request(Caller::kProven, 500);
  const Call& small = Request(Caller::kProven, 1);
  EXPECT_FALSE(large.admitted || small.admitted);
  admission_.Release(first);
  EXPECT_TRUE(large.admitted && !small.admitted);
  admission_.BeginReply(large, 99);
  EXPECT_TRUE(small.admitted);
  EXPECT_EQ(counts_.in_flight_bytes, 100);
}

TEST_F(Admitting, StrangersHoldUpNoTrainerAndTheOldestIsShed) {
  Call& holder = Request(Caller::kNew, 50);
  for (int i = 0; i < 65; ++i) Request(Caller::kNew, 50);
  EXPECT_TRUE(calls_[1].shed && !calls_[2].shed);
  EXPECT_TRUE(Request(Caller::kProven, 100).admitted);
  admission_.Release(holder);
  EXPECT_TRUE(calls_[65].admitted && !calls_[64].admitted);
  EXPECT_EQ(counts_.waiting, 63);
}

TEST_F(Admitting, AWithdrawnCallMakesWayForTheNext) {
  Call& holder = Request(Caller::kProven, 50);
  Call& large = Request(Caller::kProven, 60);
  const Call& small = Request(Caller::kProven, 50);
  EXPECT_FALSE(admission_.Withdraw(holder));
  EXPECT_TRUE(admission_.Withdraw(large));
  EXPECT_TRUE(small.admitted && !large.admitted);
}

TEST(Eviction, TakesOnlyACallThatIsSlowToSendWhileAnotherWaits) {
  std::deque<Call> calls(3);
  AdmissionCounts counts;
  Admission admission({.bytes = 100, .patience = absl::Milliseconds(5)}, counts);
  admission.Request(calls[0], Caller::kProven, 50);
  admission.Request(calls[1], Caller::kProven, 50);
  admission.BeginWork(calls[1]);
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  EXPECT_FALSE(calls[0].evicted);
  admission.Request(calls[2], Caller::kProven, 50);
  for (const Deadline end = After(absl::Seconds(30)); !calls[0].evicted && Clock::now() < end;)
    std::this_thread::yield();
  admission.Release(calls[0]);
  EXPECT_TRUE(calls[0].evicted && !calls[1].evicted && calls[2].admitted);
}

TEST_F(Admitting, ConcurrentCallsNeverHoldMoreThanTheQuota) {
  std::atomic<int64_t> held = 0;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 200; ++i) {
        Call call;
        const auto bytes = static_cast<int64_t>(1 + random() % 100);
        admission_.Request(call, Caller::kProven, bytes);
        if (random() % 4 == 0 && admission_.Withdraw(call)) continue;
        while (!call.admitted) std::this_thread::yield();
        EXPECT_LE(held += bytes, 100);
        std::this_thread::yield();
        held -= bytes;
        admission_.Release(call);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(counts_.in_flight_bytes + counts_.waiting, 0);
}

}  // namespace
}  // namespace embank::test
